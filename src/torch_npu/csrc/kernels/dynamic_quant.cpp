// Symmetric int8 quantization with a scale for each row. All tensors are contiguous.
#include "simd.h"

#include <cmath>
#include <cstring>

namespace npu::simd {
namespace {

using Integers = at::vec::Vectorized<int32_t>;

// Magnitudes order as their bits do, with NaN on top, so an integer maximum keeps a NaN for free.
template <typename Value>
float largest_magnitude(int64_t width, const Value& value) {
  Integers low(0), high(0);
  for_packs(0, width, [&](int64_t i, auto count) {
    const Pack pack = pad(value(i, count), count);
    low = at::vec::maximum(low, at::vec::cast<int32_t>(pack.low.abs()));
    high = at::vec::maximum(high, at::vec::cast<int32_t>(pack.high.abs()));
  });
  int32_t lanes[Integers::size()];
  at::vec::maximum(low, high).store(lanes);
  return c10::bit_cast<float>(*std::max_element(std::begin(lanes), std::end(lanes)));
}

// Returns the scale. The second pass finds the row in the cache, and fetches the next meanwhile.
template <typename T, typename Value>
float quantize_row(int8_t* y, int64_t width, const T* next_row, const Value& value) {
  const float scale = largest_magnitude(width, value) / 127.f;
  if (scale == 0 || !std::isfinite(scale)) {
    std::memset(y, 0, width);
    return scale;
  }
  for_packs(0, width, [&](int64_t i, auto count) {
    for (int64_t byte = 0; byte < Pack::kSize * int64_t{sizeof(T)}; byte += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(next_row + i) + byte);
    }
    const Pack whole = (value(i, count) / scale).map([](const Vec& v) {
      return at::vec::clamp(v.round(), Vec(-128.f), Vec(127.f));
    });
    const at::vec::VectorizedN<float, 2> both(whole.low, whole.high);
    at::vec::convert<int8_t, 1, float, 2>(both).store(y + i, count);
  });
  return scale;
}

std::tuple<Tensor, Tensor> dynamic_quant(Tensor input, std::optional<Tensor> smooth) {
  input = input.contiguous();
  smooth = smooth ? floats(*smooth) : smooth;
  Tensor output = input.new_empty(input.sizes(), at::kChar);
  Tensor scales = input.new_empty(input.sizes().slice(0, input.dim() - 1), at::kFloat);
  const int64_t width = input.size(-1);
  const float* factors = smooth ? smooth->const_data_ptr<float>() : nullptr;
  int8_t* y = output.mutable_data_ptr<int8_t>();
  float* scale = scales.mutable_data_ptr<float>();
  dispatch(input, [&]<typename T>() {
    parallel_rows(scales.numel(), width, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; ++row) {
        const T* x = input.const_data_ptr<T>() + row * width;
        const auto plain = [=](int64_t i, auto count) { return load(x + i, count); };
        const auto smoothed = [=](int64_t i, auto count) {
          return load(x + i, count) * load(factors + i, count);
        };
        scale[row] = factors ? quantize_row(y + row * width, width, x + width, smoothed)
                             : quantize_row(y + row * width, width, x + width, plain);
      }
    });
  });
  return {output, scales};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("dynamic_quant", &dynamic_quant);
}

} // namespace npu::simd
