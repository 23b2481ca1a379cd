// A chip takes dtypes that some backing kernels do not. Those calls run in a wider dtype.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

namespace npu {

class Widening {
 public:
  enum Kind : unsigned {
    kHalves = 1, // to float32
    kIndices = 2, // int32 indices and class targets, to int64
    kIntegers = 4, // integers and booleans, to float64
    kMixed = 8, // halves, but only beside float32
  };

  explicit Widening(const c10::OperatorName& name);

  // Whether `run` could have any reason to widen a tensor of this dtype.
  bool concerns(at::ScalarType dtype) const {
    return (kinds_ || from_library_) && dtype != at::kFloat;
  }

  // Runs `kernel` on the stack of backing arguments, widened as the policy says. No list can hold
  // other libraries' operators, so those that fail run once more on widened arguments.
  void run(
      const c10::OperatorHandle& op,
      torch::jit::Stack& stack,
      c10::function_ref<void()> kernel) const;

  // Kernels that lack a dtype give their own name, such as "add_cpu". This names npu instead.
  // Call it while handling `error`.
  [[noreturn]] static void rethrow_for_npu(const c10::OperatorHandle& op, const c10::Error& error);

 private:
  bool from_library_;
  unsigned kinds_;
};

} // namespace npu
