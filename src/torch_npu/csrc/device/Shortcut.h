// Lets a repeated call of one of our operators skip Python, which with cold caches takes longer
// than many a kernel. Where an operator's checks and its choice of kernel read no tensor's data,
// they must come out the same for the same shapes, strides, dtypes and settings.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <string>
#include <variant>

namespace npu {

// Calls the kernel that `add_shortcut` named for such a call on this thread, or else `usual`.
void run_by_shortcut(
    const c10::OperatorHandle& op,
    torch::jit::Stack& stack,
    c10::function_ref<void()> usual);

// For use inside `usual`: the call of `op` that is running has passed its checks, and the operator
// `kernel`, which takes the arguments at those places, gives its results.
void add_shortcut(const std::string& op, const std::string& kernel, std::vector<size_t> places);

// The place of the argument that is returned, or the shape and dtype of a new tensor.
using Result = std::variant<size_t, std::pair<std::vector<int64_t>, at::ScalarType>>;
// Takes the address of each argument, or 0 if that is no tensor, and then of each result.
using Launch = std::function<void(c10::ArrayRef<uintptr_t>)>;

// The same for a GPU's kernel: `launch` does all of its work, once the results have memory.
void add_launch_shortcut(const std::string& op, std::vector<Result> results, Launch launch);

void forget_shortcuts();

} // namespace npu
