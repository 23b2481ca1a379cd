// What the matrix products share: strided operands, their way into the cache as floats, and the
// register tile that multiplies them there.
#pragma once

#include <array>
#include <utility>

#include "simd.h"

namespace npu::simd {

// The register tile is kRows packs: 12 of AVX2's 16 registers, or 24 of the 32 that others have.
constexpr int64_t kRows = Vec::size() == 8 ? 6 : 12;
constexpr int64_t kColumns = Pack::kSize;
constexpr int64_t kCacheLine = 64;

inline int64_t round_up(int64_t size, int64_t step) {
  return at::divup(size, step) * step;
}

// One of the two strides is 1.
template <typename T>
struct Matrix {
  const T* data;
  int64_t rows, columns, row_stride, column_stride;

  // The last two dimensions of `tensor`, from element `offset` on.
  static Matrix of(const Tensor& tensor, int64_t offset = 0) {
    const T* data = tensor.const_data_ptr<T>() + offset;
    return {data, tensor.size(-2), tensor.size(-1), tensor.stride(-2), tensor.stride(-1)};
  }

  // Clipped to the matrix.
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {
        data + row * row_stride + column * column_stride,
        std::min(height, rows - row),
        std::min(width, columns - column),
        row_stride,
        column_stride};
  }

  Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

// result = left @ right + bias
template <typename T>
struct Product {
  Matrix<T> left, right;
  const float* bias; // or null
  T* result;
  int64_t result_pitch = right.columns;

  // What gives a block of the result.
  Product block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {
        left.block(row, 0, height, left.columns), right.block(0, column, right.rows, width),
        bias ? bias + column : nullptr, result + row * result_pitch + column, result_pitch};
  }

  template <typename Count>
  void write(int64_t row, int64_t column, const Pack& sums, Count count) const {
    const Pack total = bias ? sums + load(bias + column, count) : sums;
    store(result + row * result_pitch + column, total, count);
  }
};

// Copies a matrix into rows of floats that are `pitch` apart, in whole packs.
template <typename T>
void widen_rows(const Matrix<T>& source, float* target, int64_t pitch) {
  for (int64_t row = 0; row < source.rows; ++row) {
    const T* values = source.data + row * source.row_stride;
    for_packs(0, source.columns, [=](int64_t i, auto count) {
      store(target + row * pitch + i, pad(load(values + i, count), count), Whole{});
    });
  }
}

// As widen_rows, for either layout. The target is padded to whole packs in both directions.
template <typename T>
void widen(const Matrix<T>& source, float* target, int64_t pitch) {
  if (source.column_stride == 1) {
    return widen_rows(source, target, pitch);
  }
  constexpr int64_t kSide = Vec::size(), kLength = 128;
  alignas(kCacheLine) float strip[kSide * kLength];
  for (int64_t column = 0; column < source.columns; column += kSide) {
    for (int64_t first = 0; first < source.rows; first += kLength) {
      const Matrix<T> part = source.block(first, column, kLength, kSide).transposed();
      widen_rows(part, strip, kLength);
      std::fill(strip + part.rows * kLength, std::end(strip), 0.f);
      for (int64_t row = 0; row < part.columns; row += kSide) {
        float* corner = target + (first + row) * pitch + column;
        at::vec::transpose_mxn<float, kSide, kSide>(strip + row, kLength, corner, pitch);
      }
    }
  }
}

// Asks for a block's cache lines a few at a time, in the order that they lie in memory.
class Prefetcher {
 public:
  template <typename T>
  Prefetcher(Matrix<T> block, int64_t steps) {
    block = block.column_stride == 1 ? block : block.transposed();
    run_ = reinterpret_cast<const char*>(block.data);
    run_bytes_ = block.columns * sizeof(T);
    pitch_ = block.row_stride * sizeof(T);
    left_ = block.rows * at::divup(run_bytes_, kCacheLine);
    each_step_ = at::divup(left_, steps);
  }

  void step() {
    for (int64_t count = std::min(each_step_, left_); count > 0; --count, --left_) {
      __builtin_prefetch(run_ + offset_, /*write=*/0, /*locality=*/2);
      if ((offset_ += kCacheLine) >= run_bytes_) {
        offset_ = 0;
        run_ += pitch_;
      }
    }
  }

 private:
  const char* run_;
  int64_t offset_ = 0, run_bytes_, pitch_, left_, each_step_;
};

constexpr int64_t kPrefetchPeriod = 8;

// Some rows of floats times a panel, which is `depth` packs.
struct Tile {
  const float *left, *panel;
  int64_t depth;
  float* sums; // a pack for each row
  bool adds; // to the sums, which are otherwise replaced
  const float* wanted_soon; // a pack of this is fetched in each period
};

template <int64_t Rows, int64_t Pitch>
[[gnu::flatten]] void multiply_tile(const Tile& tile, Prefetcher& shared) {
  Prefetcher prefetcher = shared; // a copy can live in registers
  const float *left = tile.left, *panel = tile.panel, *soon = tile.wanted_soon;
  Pack totals[Rows];
  const auto step = [&] {
    const Pack right = load(panel, Whole{});
#pragma GCC unroll 12
    for (int64_t row = 0; row < Rows; ++row) {
      totals[row] = fmadd(left[row * Pitch], right, totals[row]);
    }
    ++left, panel += kColumns;
  };
  int64_t depth = tile.depth;
  for (; depth >= kPrefetchPeriod; depth -= kPrefetchPeriod) {
    prefetcher.step();
    prefetch(std::exchange(soon, soon + kColumns));
#pragma GCC unroll 2
    for (int64_t k = 0; k < kPrefetchPeriod; ++k) {
      step();
    }
  }
  for (; depth > 0; --depth) {
    step();
  }
#pragma GCC unroll 12
  for (int64_t row = 0; row < Rows; ++row) {
    float* sums = tile.sums + row * kColumns;
    store(sums, tile.adds ? load(sums, Whole{}) + totals[row] : totals[row], Whole{});
  }
  shared = prefetcher;
}

// By the number of rows less one, for rows that are `Pitch` apart.
template <int64_t Pitch>
constexpr auto kTileKernels = []<size_t... Rows>(std::index_sequence<Rows...>) {
  return std::array{&multiply_tile<Rows + 1, Pitch>...};
}(std::make_index_sequence<kRows>{});

} // namespace npu::simd
