// Without half-precision matrix units, a CPU multiplies float16 and bfloat16 matrices many times
// slower than it converts them to float32, multiplies those and converts back.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu {

// Whether the CPU lacks matrix units for this half-precision dtype.
bool is_slow_in(at::ScalarType dtype);

class HalfRoute {
 public:
  explicit HalfRoute(const c10::OperatorName& name);

  // Runs the CPU operator in float32 and returns true, if that is faster for these arguments.
  bool run_in_float(const c10::OperatorHandle& op, torch::jit::Stack& stack) const {
    return kind_ != Kind::kNone && try_in_float(op, stack, /*always=*/false);
  }

  // The same, where the tuner has measured it. `op` may be another kernel with the same schema.
  bool always_run_in_float(const c10::OperatorHandle& op, torch::jit::Stack& stack) const {
    return kind_ != Kind::kNone && try_in_float(op, stack, /*always=*/true);
  }

 private:
  enum class Kind { kNone, kProduct, kConvolution, kAttention };

  bool try_in_float(const c10::OperatorHandle& op, torch::jit::Stack& stack, bool always) const;

  Kind kind_ = Kind::kNone;
};

} // namespace npu
