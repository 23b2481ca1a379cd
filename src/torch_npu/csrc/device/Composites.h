// Operators that PyTorch composes by looking at the device's name. Left alone, they would miss the
// backing device's best kernel, or ask for one that only CUDA has.
#pragma once

#include "Registration.h"

namespace npu {

void register_composites(Overrides& overrides);

// The fused LSTM and GRU cells, which PyTorch calls on every device but the CPU.
void register_recurrent_cells(Overrides& overrides);

} // namespace npu
