// The few ATen operators that must see the npu tensor itself, because they make or rebind one.
#pragma once

#include "Registration.h"

namespace npu {

void register_tensor_ops(Overrides& overrides);

} // namespace npu
