// RMS norm, with an optional residual addition. A row is read from memory once: its second pass
// comes from the cache.
#include <cmath>

#include "simd.h"

namespace npu::simd {
namespace {

std::vector<int64_t> rstd_sizes(const Tensor& input, const Tensor& gamma) {
  auto sizes = input.sizes().vec();
  std::fill(sizes.end() - gamma.dim(), sizes.end(), 1);
  return sizes;
}

// Returns (y, rstd, x), where x is input + residual, or the input itself. All tensors are
// contiguous, and gamma is float32.
std::tuple<Tensor, Tensor, Tensor> normalize(
    const Tensor& input,
    const std::optional<Tensor>& residual,
    const Tensor& gamma,
    double epsilon) {
  const int64_t width = gamma.numel();
  Tensor output = input.new_empty(input.sizes());
  Tensor rstd = gamma.new_empty(rstd_sizes(input, gamma));
  Tensor summed = residual ? input.new_empty(input.sizes()) : input;
  const float* gain = gamma.const_data_ptr<float>();
  float* scales = rstd.mutable_data_ptr<float>();

  dispatch(input, [&]<typename T>() {
    const T* first = input.const_data_ptr<T>();
    const T* second = residual ? residual->const_data_ptr<T>() : nullptr;
    T* total = residual ? summed.mutable_data_ptr<T>() : nullptr;
    const T* x = summed.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    parallel_rows(rstd.numel(), width, [=](int64_t begin, int64_t end) {
      for (int64_t row = begin, at = begin * width; row < end; ++row, at += width) {
        const double squares = sum_packs(width, [=](int64_t i, auto count) {
          if (total) {
            store(total + at + i, load(first + at + i, count) + load(second + at + i, count), count);
          }
          const Pack value = load(x + at + i, count);
          return value * value;
        });
        const float scale = scales[row] = 1 / std::sqrt(squares / width + epsilon);
        for_packs(0, width, [=](int64_t i, auto count) {
          prefetch(first + at + width + i);
          store(y + at + i, load(x + at + i, count) * scale * load(gain + i, count), count);
        });
      }
    });
  });
  return {output, rstd, summed};
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor& input, const Tensor& gamma, double epsilon) {
  auto [output, rstd, _] = normalize(input.contiguous(), std::nullopt, floats(gamma), epsilon);
  return {output, rstd};
}

std::tuple<Tensor, Tensor, Tensor> add_rms_norm(
    const Tensor& x1, const Tensor& x2, const Tensor& gamma, double epsilon) {
  return normalize(x1.contiguous(), x2.contiguous(), floats(gamma), epsilon);
}

// Returns the gradients of the input, to which `grad_sum` is added, and of gamma. All tensors are
// contiguous, and gamma and rstd are float32.
std::tuple<Tensor, Tensor> gradients(
    const Tensor& grad,
    const std::optional<Tensor>& grad_sum,
    const Tensor& input,
    const Tensor& gamma,
    const Tensor& rstd) {
  const int64_t width = gamma.numel();
  Tensor grad_input = input.new_empty(input.sizes());
  Tensor partials = gamma.new_zeros({at::get_num_threads(), width});
  const float* gain = gamma.const_data_ptr<float>();
  const float* scales = rstd.const_data_ptr<float>();
  float* all_partials = partials.mutable_data_ptr<float>();

  dispatch(input, [&]<typename T>() {
    const T* dy = grad.const_data_ptr<T>();
    const T* dsum = grad_sum ? grad_sum->const_data_ptr<T>() : nullptr;
    const T* x = input.const_data_ptr<T>();
    T* dx = grad_input.mutable_data_ptr<T>();
    parallel_rows(rstd.numel(), width, [=](int64_t begin, int64_t end) {
      float* dgain = all_partials + at::get_thread_num() * width;
      for (int64_t row = begin, at = begin * width; row < end; ++row, at += width) {
        const float scale = scales[row];
        const double dot = sum_packs(width, [=](int64_t i, auto count) {
          const Pack term = load(dy + at + i, count) * (load(x + at + i, count) * scale);
          store(dgain + i, load(dgain + i, count) + term, count);
          return term * load(gain + i, count);
        });
        const float along_x = dot / width;
        for_packs(0, width, [=](int64_t i, auto count) {
          prefetch(dy + at + width + i);
          prefetch(x + at + width + i);
          const Pack scaled = load(dy + at + i, count) * load(gain + i, count);
          const Pack change = fmadd(load(x + at + i, count) * scale, -along_x, scaled) * scale;
          store(dx + at + i, dsum ? change + load(dsum + at + i, count) : change, count);
        });
      }
    });
  });
  return {grad_input, partials.sum(0).view(gamma.sizes())};
}

std::tuple<Tensor, Tensor> rms_norm_backward(
    const Tensor& dy, const Tensor& x, const Tensor& gamma, const Tensor& rstd) {
  return gradients(dy.contiguous(), std::nullopt, x.contiguous(), floats(gamma), floats(rstd));
}

std::tuple<Tensor, Tensor> add_rms_norm_backward(
    const Tensor& dy, const Tensor& dsum, const Tensor& x, const Tensor& gamma, const Tensor& rstd) {
  return gradients(dy.contiguous(), dsum.contiguous(), x.contiguous(), floats(gamma), floats(rstd));
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("rms_norm", &rms_norm);
  library.def("add_rms_norm", &add_rms_norm);
  library.def("rms_norm_backward", &rms_norm_backward);
  library.def("add_rms_norm_backward", &add_rms_norm_backward);
}

} // namespace npu::simd
