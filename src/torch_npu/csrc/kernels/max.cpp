// The first maximum along the middle dimension of a contiguous (outer, length, inner) tensor.
// NaN beats every number. Indices travel in float lanes, so `length` is at most 2^24.
#include <cmath>
#include <limits>

#include "simd.h"

namespace npu::simd {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

Pack is_nan(const Pack& pack) {
  return pack.map([](const Vec& v) { return v.isnan(); });
}

Pack beats(const Pack& challenger, const Pack& best) {
  return (challenger > best) | (is_nan(challenger) & (best == best));
}

template <typename Reduce>
float reduce_lanes(const Pack& pack, Reduce reduce) {
  return at::vec::vec_reduce_all<float>(reduce, reduce(pack.low, pack.high));
}

// Finds the best block by value alone, which is the cheap part, and then the index within it.
template <typename T>
int64_t argmax_of_row(const T* x, int64_t length) {
  constexpr int64_t kBlock = 512;
  const auto maximum = [](const Vec& a, const Vec& b) { return at::vec::maximum(a, b); };
  const auto minimum = [](const Vec& a, const Vec& b) { return at::vec::clamp_max(a, b); };
  float best = kLowest;
  int64_t best_block = 0;
  for (int64_t block = 0; block < length && !std::isnan(best); block += kBlock) {
    Pack peak = kLowest;
    for_packs(block, std::min(block + kBlock, length), [&](int64_t i, auto count) {
      prefetch(x + i + 2 * kBlock);
      const Pack values = pad(load(x + i, count), count, kLowest);
      peak = {maximum(peak.low, values.low), maximum(peak.high, values.high)};
    });
    if (const float value = reduce_lanes(peak, maximum); !(value <= best)) {
      best = value;
      best_block = block;
    }
  }
  Pack first = kBlock;
  for_packs(0, std::min(kBlock, length - best_block), [&](int64_t i, auto count) {
    const Pack values = pad(load(x + best_block + i, count), count, kLowest);
    const Pack here = where((values == best) | is_nan(values), lane_numbers() + i, first);
    first = {minimum(first.low, here.low), minimum(first.high, here.high)};
  });
  return best_block + static_cast<int64_t>(reduce_lanes(first, minimum));
}

// Reduces `width` neighbouring columns at once, streaming the rows past their running bests.
template <typename T>
void max_of_columns(
    const T* x, int64_t length, int64_t stride, int64_t width, T* values, int32_t* indices) {
  constexpr int64_t kTile = 2048;
  alignas(64) float bests[kTile];
  alignas(64) float rows[kTile];
  for (int64_t left = 0; left < width; left += kTile) {
    const int64_t columns = std::min(kTile, width - left);
    const int64_t padded = (columns + Pack::kSize - 1) / Pack::kSize * Pack::kSize;
    std::fill_n(bests, padded, kLowest);
    std::fill_n(rows, padded, 0.f);
    for (int64_t row = 0; row < length; ++row) {
      const T* source = x + row * stride + left;
      for_packs(0, columns, [&, number = static_cast<float>(row)](int64_t i, auto count) {
        prefetch(source + stride + i);
        const Pack challenger = load(source + i, count), best = load(bests + i, Whole{});
        const Pack wins = beats(challenger, best);
        store(bests + i, where(wins, challenger, best), Whole{});
        store(rows + i, where(wins, number, load(rows + i, Whole{})), Whole{});
      });
    }
    std::copy_n(bests, columns, values + left);
    std::copy_n(rows, columns, indices + left);
  }
}

std::tuple<Tensor, Tensor> max(const Tensor& input) {
  const int64_t outer = input.size(0), length = input.size(1), inner = input.size(2);
  Tensor values = input.new_empty({outer, inner});
  Tensor indices = input.new_empty({outer, inner}, input.options().dtype(at::kInt));
  int32_t* index = indices.mutable_data_ptr<int32_t>();
  dispatch(input, [&]<typename T>() {
    const T* x = input.const_data_ptr<T>();
    T* value = values.mutable_data_ptr<T>();
    parallel_rows(outer * inner, length, [=](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t column = begin % inner, width = std::min(inner - column, end - begin);
        const T* source = x + (begin - column) * length + column;
        if (inner == 1) {
          index[begin] = argmax_of_row(source, length);
          value[begin] = source[index[begin]];
        } else {
          max_of_columns(source, length, inner, width, value + begin, index + begin);
        }
        begin += width;
      }
    });
  });
  return {values, indices};
}

// `grad` and `indices` are (outer, inner), and the indices are in range.
Tensor max_backward(const Tensor& grad, const Tensor& indices, int64_t length) {
  const int64_t inner = grad.size(1);
  Tensor grad_input = grad.new_zeros({grad.size(0), length, inner});
  const int32_t* index = indices.const_data_ptr<int32_t>();
  dispatch(grad, [&]<typename T>() {
    const T* dy = grad.const_data_ptr<T>();
    T* dx = grad_input.mutable_data_ptr<T>();
    parallel_segments(grad.size(0), inner, [=](int64_t row, int64_t begin, int64_t end) {
      for (int64_t column = begin; column < end; ++column) {
        const int64_t at = row * inner + column;
        dx[(row * length + index[at]) * inner + column] = dy[at];
      }
    });
  });
  return grad_input;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("max", &max);
  library.def("max_backward", &max_backward);
}

} // namespace npu::simd
