// Runs a call the way that the tuner found fastest. Python makes the choices, through the
// operators of the `npu_tuning` library.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu {

// Runs the operator on its backing arguments and returns true, if this call has been tuned.
bool run_tuned(const c10::OperatorHandle& op, torch::jit::Stack& stack);

} // namespace npu
