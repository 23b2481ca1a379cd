// What the CPU kernels share. They read and write float32, float16 or bfloat16, and compute in
// float32 through at::vec, so one source serves AVX2, AVX-512 and NEON.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>
#include <torch/library.h>

#include <algorithm>
#include <numbers>
#include <type_traits>

namespace npu::simd {

using at::Tensor;
using Vec = at::vec::Vectorized<float>;

// Two vectors of floats: as many elements as one vector of a 16-bit type holds.
struct Pack {
  Vec low, high;

  static constexpr int64_t kSize = 2 * Vec::size();

  Pack(Vec low, Vec high) : low(low), high(high) {}
  /* implicit */ Pack(float value = 0) : low(value), high(value) {}

  template <typename Function>
  Pack map(Function&& function) const {
    return {function(low), function(high)};
  }
};

#define NPU_PACK_OPERATOR(op)                             \
  inline Pack operator op(const Pack& a, const Pack& b) { \
    return {a.low op b.low, a.high op b.high};            \
  }
NPU_PACK_OPERATOR(+)
NPU_PACK_OPERATOR(-)
NPU_PACK_OPERATOR(*)
NPU_PACK_OPERATOR(/)
NPU_PACK_OPERATOR(&)
NPU_PACK_OPERATOR(|)
NPU_PACK_OPERATOR(==)
NPU_PACK_OPERATOR(>)
#undef NPU_PACK_OPERATOR

// a * b + c
inline Pack fmadd(const Pack& a, const Pack& b, const Pack& c) {
  return {at::vec::fmadd(a.low, b.low, c.low), at::vec::fmadd(a.high, b.high, c.high)};
}

// `mask` is the result of a comparison.
inline Pack where(const Pack& mask, const Pack& chosen, const Pack& otherwise) {
  return {
      Vec::blendv(otherwise.low, chosen.low, mask.low),
      Vec::blendv(otherwise.high, chosen.high, mask.high)};
}

inline Pack lane_numbers() {
  return {Vec::arange(0.f, 1.f), Vec::arange(static_cast<float>(Vec::size()), 1.f)};
}

inline float sum(const Pack& pack) {
  return at::vec::vec_reduce_all<float>(
      [](const Vec& a, const Vec& b) { return a + b; }, pack.low + pack.high);
}

// exp(x) to a relative 1e-6, as 2^n * exp(r). It is 0 below -87.7 and infinite above 88.4.
// at::vec's exp_u20 takes twice the instructions, and loses NaN.
inline Vec exp(const Vec& unbounded) {
  using at::vec::fmadd;
  using Bits = at::vec::Vectorized<int32_t>;
  // Adding this rounds to an integer, and leaves n plus the exponent's bias in the lowest bits.
  const Vec rounder(0x1.8p23f + 127);
  const Vec x = at::vec::clamp(unbounded, Vec(-88.f), Vec(89.f));
  const Vec biased = fmadd(x, Vec(std::numbers::log2e_v<float>), rounder);
  const Vec r = fmadd(rounder - biased, Vec(std::numbers::ln2_v<float>), x);
  Vec series = fmadd(Vec(0.00829030667f), r, Vec(0.0418979749f)); // minimax for |r| <= ln(2) / 2
  series = fmadd(fmadd(series, r, Vec(0.166676372f)), r, Vec(0.499991506f));
  series = fmadd(fmadd(series, r, Vec(0.999999702f)), r, Vec(1.f));
  return series * at::vec::cast<float>(at::vec::cast<int32_t>(biased) << Bits(23));
}

inline Pack exp(const Pack& x) {
  return {exp(x.low), exp(x.high)};
}

// 1 + exp(-x): a kernel divides by it, which saves the multiplication by sigmoid(x).
inline Pack inverse_sigmoid(const Pack& x) {
  return 1.f + exp(Pack(x.low.neg(), x.high.neg()));
}

// The derivative of x * sigmoid(x).
inline Pack swish_slope(const Pack& x, const Pack& sigmoid) {
  return sigmoid * fmadd(x, 1.f - sigmoid, 1.f);
}

// How many lanes are in use: `Whole`, known at compile time, or an int64_t for a row's last few.
using Whole = std::integral_constant<int64_t, Pack::kSize>;

// Lanes past `count` are unspecified.
template <typename T, typename Count>
inline Pack load(const T* data, Count count) {
  if constexpr (std::is_same_v<T, float>) {
    if (count <= Vec::size()) {
      return {Vec::loadu(data, count), Vec(0.f)};
    }
    return {Vec::loadu(data), Vec::loadu(data + Vec::size(), count - Vec::size())};
  } else if constexpr (std::is_same_v<Count, Whole> && Vec::size() >= 8) {
    Pack pack; // x86 widens straight from memory, which is faster than splitting a register
    at::vec::load_to_float(data, pack.low);
    at::vec::load_to_float(data + Vec::size(), pack.high);
    return pack;
  } else {
    const auto [low, high] = at::vec::convert_to_float<T>(at::vec::Vectorized<T>::loadu(data, count));
    return {low, high};
  }
}

template <typename T, typename Count>
inline void store(T* data, const Pack& pack, Count count) {
  if constexpr (std::is_same_v<T, float>) {
    pack.low.store(data, std::min<int64_t>(count, Vec::size()));
    if (count > Vec::size()) {
      pack.high.store(data + Vec::size(), count - Vec::size());
    }
  } else {
    at::vec::convert_from_float<T>(pack.low, pack.high).store(data, count);
  }
}

// Asks for one pack ahead of its use. The address need not be valid: prefetches never fault.
template <typename T>
inline void prefetch(const T* data) {
  constexpr int64_t kLine = 64;
  for (int64_t byte = 0; byte < Pack::kSize * static_cast<int64_t>(sizeof(T)); byte += kLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(data) + byte, /*write=*/0, /*locality=*/2);
  }
}

// Replaces the lanes past `count`, so that they cannot reach a reduction.
template <typename Count>
inline Pack pad(const Pack& pack, Count count, float filler = 0) {
  if constexpr (std::is_same_v<Count, Whole>) {
    return pack;
  } else {
    return where(static_cast<float>(count) > lane_numbers(), pack, filler);
  }
}

// Calls body(offset, count) for each pack of [begin, end).
template <typename Body>
[[gnu::flatten]] inline void for_packs(int64_t begin, int64_t end, Body body) {
  int64_t i = begin;
  for (; i + Pack::kSize <= end; i += Pack::kSize) {
    body(i, Whole{});
  }
  if (i < end) {
    body(i, end - i);
  }
}

// Sums term(offset, count) over [0, size). Blocks add up in double, so long rows stay accurate.
template <typename Term>
[[gnu::flatten]] inline double sum_packs(int64_t size, Term term) {
  constexpr int64_t kBlock = 4096;
  double total = 0;
  for (int64_t begin = 0; begin < size; begin += kBlock) {
    Pack partial;
    for_packs(begin, std::min(begin + kBlock, size), [&](int64_t i, auto count) {
      partial = partial + pad(term(i, count), count);
    });
    total += sum(partial);
  }
  return total;
}

// With fewer elements than this, waking another thread costs more than it saves.
constexpr int64_t kGrain = 16384;

// Calls body(first_row, end_row) on each thread.
template <typename Body>
void parallel_rows(int64_t rows, int64_t width, const Body& body) {
  at::parallel_for(0, rows, std::max<int64_t>(kGrain / std::max<int64_t>(width, 1), 1), body);
}

// Calls body(row, begin, end) over a matrix. Threads may share a row, so a few long ones scale too.
template <typename Body>
void parallel_segments(int64_t rows, int64_t width, const Body& body) {
  at::parallel_for(0, rows * width, kGrain, [&](int64_t first, int64_t last) {
    for (int64_t row = first / width; row * width < last; ++row) {
      body(row, std::max<int64_t>(first - row * width, 0), std::min(last - row * width, width));
    }
  });
}

inline Tensor floats(const Tensor& tensor) {
  return tensor.to(at::kFloat).contiguous();
}

// Calls function.operator()<T>() for the tensor's element type.
template <typename Function>
void dispatch(const Tensor& tensor, Function&& function) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return function.template operator()<float>();
    case at::kHalf:
      return function.template operator()<at::Half>();
    case at::kBFloat16:
      return function.template operator()<at::BFloat16>();
    default:
      TORCH_CHECK(false, "no SIMD kernel for ", tensor.scalar_type());
  }
}

} // namespace npu::simd
