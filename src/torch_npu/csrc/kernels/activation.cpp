// Fast GELU and SwiGLU.
#include "simd.h"

namespace npu::simd {
namespace {

constexpr float kGeluScale = 1.702f;

Tensor fast_gelu(const Tensor& strided) {
  const Tensor input = strided.contiguous();
  Tensor output = input.new_empty(input.sizes());
  dispatch(input, [&]<typename T>() {
    const T* x = input.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    at::parallel_for(0, input.numel(), kGrain, [=](int64_t begin, int64_t end) {
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack value = load(x + i, count);
        store(y + i, value / inverse_sigmoid(value * kGeluScale), count);
      });
    });
  });
  return output;
}

Tensor fast_gelu_backward(const Tensor& strided_grad, const Tensor& strided) {
  const Tensor grad = strided_grad.contiguous(), input = strided.contiguous();
  Tensor grad_input = input.new_empty(input.sizes());
  dispatch(input, [&]<typename T>() {
    const T* dy = grad.const_data_ptr<T>();
    const T* x = input.const_data_ptr<T>();
    T* dx = grad_input.mutable_data_ptr<T>();
    at::parallel_for(0, input.numel(), kGrain, [=](int64_t begin, int64_t end) {
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack scaled = load(x + i, count) * kGeluScale;
        const Pack slope = swish_slope(scaled, 1.f / inverse_sigmoid(scaled));
        store(dx + i, load(dy + i, count) * slope, count);
      });
    });
  });
  return grad_input;
}

// Seen as rows of 2 * width elements, the input holds a row of gates and then a row of values.
int64_t half_row_width(const Tensor& input, int64_t dim) {
  return c10::size_from_dim_(c10::maybe_wrap_dim(dim, input.dim()), input.sizes()) / 2;
}

Tensor swiglu(const Tensor& strided, int64_t dim) {
  const Tensor input = strided.contiguous();
  dim = c10::maybe_wrap_dim(dim, input.dim());
  auto sizes = input.sizes().vec();
  sizes[dim] /= 2;
  Tensor output = input.new_empty(sizes);
  const int64_t width = half_row_width(input, dim);
  dispatch(input, [&]<typename T>() {
    const T* x = input.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    parallel_segments(output.numel() / width, width, [=](int64_t row, int64_t begin, int64_t end) {
      const T* gates = x + 2 * row * width;
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack gate = load(gates + i, count);
        const Pack swish = gate / inverse_sigmoid(gate);
        store(y + row * width + i, swish * load(gates + width + i, count), count);
      });
    });
  });
  return output;
}

Tensor swiglu_backward(const Tensor& strided_grad, const Tensor& strided, int64_t dim) {
  const Tensor grad = strided_grad.contiguous(), input = strided.contiguous();
  Tensor grad_input = input.new_empty(input.sizes());
  const int64_t width = half_row_width(input, dim);
  dispatch(input, [&]<typename T>() {
    const T* dy = grad.const_data_ptr<T>();
    const T* x = input.const_data_ptr<T>();
    T* dx = grad_input.mutable_data_ptr<T>();
    parallel_segments(grad.numel() / width, width, [=](int64_t row, int64_t begin, int64_t end) {
      const int64_t gates = 2 * row * width;
      const int64_t values = gates + width;
      for_packs(begin, end, [=](int64_t i, auto count) {
        const Pack upstream = load(dy + row * width + i, count);
        const Pack gate = load(x + gates + i, count);
        const Pack sigmoid = 1.f / inverse_sigmoid(gate);
        const Pack value = load(x + values + i, count);
        store(dx + gates + i, upstream * value * swish_slope(gate, sigmoid), count);
        store(dx + values + i, upstream * (gate * sigmoid), count);
      });
    });
  });
  return grad_input;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("fast_gelu", &fast_gelu);
  library.def("fast_gelu_backward", &fast_gelu_backward);
  library.def("swiglu", &swiglu);
  library.def("swiglu_backward", &swiglu_backward);
}

} // namespace npu::simd
