// A 3x3 float32 convolution of stride 1 by Winograd's minimal filtering (Lavin and Gray, 2016).
// Tiles of 2x2 results need 2.25 times fewer multiplications, and tiles of 4x4 four times fewer.
//
// The lanes of a pack are channels. Between the transforms, one batched product does the work.
#include <array>

#include "simd.h"

namespace npu::simd {
namespace {

template <int kTile>
struct Matrices;

template <>
struct Matrices<2> {
  static constexpr float input[4][4] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
  static constexpr float filter[4][3] = {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}};
  static constexpr float output[2][4] = {{1, 1, 1, 0}, {0, 1, -1, -1}};
};

template <>
struct Matrices<4> {
  static constexpr float input[6][6] = {
      {4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  static constexpr float filter[6][3] = {
      {1. / 4, 0, 0},             {-1. / 6, -1. / 6, -1. / 6}, {-1. / 6, 1. / 6, -1. / 6},
      {1. / 24, 1. / 12, 1. / 6}, {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1}};
  static constexpr float output[4][6] = {
      {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
};

// The sum of factors[i] * item(i). Once unrolled, the factors are constants and the zeros vanish.
template <int kSize, typename Item>
[[gnu::always_inline]] inline Pack combine(const float (&factors)[kSize], const Item& item) {
  Pack total;
#pragma GCC unroll 6
  for (int i = 0; i < kSize; ++i) {
    total = factors[i] == 0 ? total : fmadd(item(i), factors[i], total);
  }
  return total;
}

// Calls write(index, pack) for each element of matrix @ square @ matrix^T, in row-major order.
template <const auto& kMatrix, typename Read, typename Write>
[[gnu::flatten]] void transform(const Read& read, const Write& write) {
  constexpr int kOut = std::size(kMatrix), kIn = std::size(kMatrix[0]);
  Pack half[kOut][kIn];
  for (int column = 0; column < kIn; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < kOut; ++row) {
      half[row][column] = combine(kMatrix[row], [&](int i) { return read(i * kIn + column); });
    }
  }
  for (int row = 0; row < kOut; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < kOut; ++column) {
      write(row * kOut + column, combine(kMatrix[column], [&](int i) { return half[row][i]; }));
    }
  }
}

template <typename Count>
void copy_lanes(const float* from, int64_t from_step, float* to, int64_t to_step, Count count) {
  if (from_step == 1 && to_step == 1) {
    return store(to, load(from, count), count);
  }
#pragma GCC unroll 8
  for (int64_t lane = 0; lane < count; ++lane) {
    to[lane * to_step] = from[lane * from_step];
  }
}

// Transforms each of `rows` squares into [side * side, rows, channels]. `source(row)(i, j)` points
// to an element's first channel, or is null for a zero. Its channels lie `step` apart.
template <const auto& kMatrix, typename Source>
Tensor transform_all(const Tensor& like, int64_t rows, int64_t step, const Source& source) {
  constexpr int kOut = std::size(kMatrix), kIn = std::size(kMatrix[0]);
  // The gap between the planes keeps them from competing for the same cache sets.
  const int64_t channels = like.size(1), plane = rows * channels + Pack::kSize;
  Tensor result = like.new_empty_strided({kOut * kOut, rows, channels}, {plane, channels, 1});
  float* data = result.mutable_data_ptr<float>();
  parallel_rows(rows, channels * kOut * kOut, [&](int64_t begin, int64_t end) {
    float square[kIn * kIn][Pack::kSize] = {};
    for (int64_t row = begin; row < end; ++row) {
      const auto element = source(row);
      for_packs(0, channels, [&](int64_t channel, auto count) {
        for (int i = 0; i < kIn * kIn; ++i) {
          if (const float* first = element(i / kIn, i % kIn)) {
            copy_lanes(first + channel * step, step, square[i], 1, count);
          } else {
            store(square[i], 0.f, Whole{});
          }
        }
        float* target = data + row * channels + channel;
        transform<kMatrix>(
            [&](int i) { return load(square[i], Whole{}); },
            [&](int i, const Pack& value) { store(target + i * plane, value, count); });
      });
    }
  });
  return result;
}

template <int kTile>
Tensor winograd(
    const Tensor& input,
    const Tensor& weight,
    const std::optional<Tensor>& bias,
    at::IntArrayRef padding) {
  const int64_t height = input.size(2), width = input.size(3), filters = weight.size(0);
  const int64_t rows = height + 2 * padding[0] - 2, columns = width + 2 * padding[1] - 2;
  const int64_t down = at::divup(rows, kTile), across = at::divup(columns, kTile);
  const int64_t tiles = input.size(0) * down * across;
  const auto corner = [=](int64_t tile) {
    return std::array{tile / across / down, tile / across % down * kTile, tile % across * kTile};
  };

  const auto x = input.accessor<const float, 4>(), w = weight.accessor<const float, 4>();
  const Tensor inputs =
      transform_all<Matrices<kTile>::input>(input, tiles, input.stride(1), [&](int64_t tile) {
        return [&, at = corner(tile)](int i, int j) {
          const int64_t row = at[1] + i - padding[0], column = at[2] + j - padding[1];
          const bool inside = 0 <= row && row < height && 0 <= column && column < width;
          return inside ? &x[at[0]][0][row][column] : nullptr;
        };
      });
  const Tensor weights =
      transform_all<Matrices<kTile>::filter>(weight, filters, weight.stride(1), [&](int64_t k) {
        return [&, k](int i, int j) { return &w[k][0][i][j]; };
      });
  const Tensor products = inputs.bmm(weights.mT()).contiguous();

  const bool channels_last = input.suggest_memory_format() == at::MemoryFormat::ChannelsLast ||
      weight.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  Tensor output = channels_last
      ? input.new_empty({input.size(0), rows, columns, filters}).permute({0, 3, 1, 2})
      : input.new_empty({input.size(0), filters, rows, columns});
  const Tensor offsets = bias && bias->defined() ? floats(*bias) : input.new_zeros({filters});
  const float *sums = products.const_data_ptr<float>(), *offset = offsets.const_data_ptr<float>();
  auto y = output.accessor<float, 4>();
  parallel_rows(tiles, products.size(0) * filters, [&](int64_t begin, int64_t end) {
    float square[kTile * kTile][Pack::kSize];
    for (int64_t tile = begin; tile < end; ++tile) {
      const auto at = corner(tile);
      for_packs(0, filters, [&](int64_t k, auto count) {
        transform<Matrices<kTile>::output>(
            [&](int i) { return load(sums + (i * tiles + tile) * filters + k, count); },
            [&](int i, const Pack& sum) { store(square[i], sum + load(offset + k, count), count); });
        for (int i = 0; i < kTile * kTile; ++i) {
          const int64_t row = at[1] + i / kTile, column = at[2] + i % kTile;
          if (row < rows && column < columns) {
            copy_lanes(square[i], 1, &y[at[0]][k][row][column], y.stride(1), count);
          }
        }
      });
    }
  });
  return output;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("winograd_2x2", &winograd<2>);
  library.def("winograd_4x4", &winograd<4>);
}

} // namespace npu::simd
