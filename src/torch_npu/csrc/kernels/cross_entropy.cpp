// Cross entropy without class weights or smoothing. All tensors are contiguous, and each target is
// a class or `ignore_index`.
#include "simd.h"

#include <cmath>
#include <limits>
#include <tuple>

namespace npu::simd {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// NaN need not survive: it reaches the sum of exponentials anyway.
template <typename T>
float row_maximum(const T* x, int64_t width) {
  const auto larger = [](const Vec& a, const Vec& b) { return at::vec::clamp_min(a, b); };
  Pack best = -kInfinity;
  for_packs(0, width, [&](int64_t i, auto count) {
    const Pack value = pad(load(x + i, count), count, -kInfinity);
    best = {larger(best.low, value.low), larger(best.high, value.high)};
  });
  return at::vec::vec_reduce_all<float>(larger, larger(best.low, best.high));
}

// Returns each row's loss in float32, and the log-softmax.
std::tuple<Tensor, Tensor> cross_entropy(
    const Tensor& input,
    const Tensor& target,
    int64_t ignore_index) {
  const int64_t rows = input.size(0), width = input.size(1);
  Tensor loss = input.new_empty({rows}, at::kFloat);
  Tensor log_prob = input.new_empty(input.sizes());
  const int64_t* classes = target.const_data_ptr<int64_t>();
  float* losses = loss.mutable_data_ptr<float>();
  dispatch(input, [&]<typename T>() {
    const T* logits = input.const_data_ptr<T>();
    T* results = log_prob.mutable_data_ptr<T>();
    parallel_rows(rows, width, [=](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const T* x = logits + row * width;
        T* y = results + row * width;
        const float maximum = row_maximum(x, width);
        const float log_sum = std::log(sum_packs(width, [=](int64_t i, auto count) {
          // This pass waits on arithmetic, so memory is free to serve the next two.
          prefetch(y + i);
          prefetch(x + width + i);
          return exp(load(x + i, count) - maximum);
        }));
        for_packs(0, width, [=](int64_t i, auto count) {
          store(y + i, load(x + i, count) - maximum - log_sum, count);
        });
        const int64_t chosen = classes[row];
        losses[row] = chosen == ignore_index ? 0 : log_sum - (float(x[chosen]) - maximum);
      }
    });
  });
  return {loss, log_prob};
}

// `grad` is the float32 gradient of each row's loss.
Tensor cross_entropy_backward(
    const Tensor& grad,
    const Tensor& log_prob,
    const Tensor& target,
    int64_t ignore_index) {
  const int64_t rows = log_prob.size(0), width = log_prob.size(1);
  Tensor grad_input = log_prob.new_empty(log_prob.sizes());
  const int64_t* classes = target.const_data_ptr<int64_t>();
  const float* scales = grad.const_data_ptr<float>();
  dispatch(log_prob, [&]<typename T>() {
    const T* logs = log_prob.const_data_ptr<T>();
    T* results = grad_input.mutable_data_ptr<T>();
    parallel_segments(rows, width, [=](int64_t row, int64_t begin, int64_t end) {
      const T* y = logs + row * width;
      T* dx = results + row * width;
      const int64_t chosen = classes[row];
      if (chosen == ignore_index) {
        std::fill(dx + begin, dx + end, T(0));
        return;
      }
      const float scale = scales[row];
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack value = load(y + i, count);
        store(dx + i, where(value == value, exp(value), value) * scale, count);
      });
      if (begin <= chosen && chosen < end) {
        dx[chosen] = std::expm1(float(y[chosen])) * scale;
      }
    });
  });
  return grad_input;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("cross_entropy", &cross_entropy);
  library.def("cross_entropy_backward", &cross_entropy_backward);
}

} // namespace npu::simd
