// Lets a repeated call of one of our operators skip Python, which with cold caches takes longer
// than many a kernel. Where an operator's checks and its choice of kernel read no tensor's data,
// they must come out the same for the same shapes, strides, dtypes and settings.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <string>

namespace npu {

// Calls the kernel that `add_shortcut` named for such a call on this thread, or else `usual`.
void run_by_shortcut(
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> usual);

// For use inside `usual`: the call of `op` that is running has passed its checks, and the operator
// `kernel`, which takes the same arguments, gives its results.
void add_shortcut(const std::string& op, const std::string& kernel);

void forget_shortcuts();

} // namespace npu
