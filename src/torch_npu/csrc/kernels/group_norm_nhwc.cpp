// Group norm followed by swish, for an input that is (N, ..., C).
#include <cmath>
#include <vector>

#include "simd.h"

namespace npu::simd {
namespace {

// Positions whose sums are kept in float32, each channel's around the first of them.
constexpr int64_t kBlock = 64;

struct Sizes {
  int64_t batch, positions, channels, blocks;

  int64_t first_row(int64_t block) const {
    return block / blocks * positions + block % blocks * kBlock;
  }
  int64_t rows_in(int64_t block) const {
    return std::min(kBlock, positions - block % blocks * kBlock);
  }
};

// For each block, a row of sums of the deviations from its first row, then a row of their squares.
template <typename T>
void sum_blocks(const T* input, const Sizes& sizes, float* all_sums) {
  const int64_t width = sizes.channels;
  parallel_rows(sizes.batch * sizes.blocks, kBlock * width, [=](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const T* origin = input + sizes.first_row(block) * width;
      float *sums = all_sums + 2 * block * width, *squares = sums + width;
      const int64_t rows = sizes.rows_in(block);
      for_packs(0, width, [=](int64_t i, auto count) {
        const Pack first = load(origin + i, count);
        Pack sum, square;
        for (int64_t row = 0; row < rows; ++row) {
          prefetch(origin + (kBlock + row) * width + i);
          const Pack deviation = load(origin + row * width + i, count) - first;
          sum = sum + deviation, square = fmadd(deviation, deviation, square);
        }
        store(sums + i, sum, count), store(squares + i, square, count);
      });
    }
  });
}

// The deviations of some values from an origin: their sum, and the sum of their squares.
struct Deviations {
  double sum = 0, squares = 0;

  // `other` is for `count` values, whose own origin lies `shift` above this one.
  void add(const Deviations& other, int64_t count, double shift) {
    sum += other.sum + count * shift;
    squares += other.squares + shift * (2 * other.sum + count * shift);
  }
};

// For each channel of one batch item, around its first value.
template <typename T>
std::vector<Deviations> merge_blocks(
    const T* input, const Sizes& sizes, const float* all_sums, int64_t item) {
  const int64_t width = sizes.channels;
  const T* origin = input + item * sizes.positions * width;
  std::vector<Deviations> channels(width);
  for (int64_t block = item * sizes.blocks; block < (item + 1) * sizes.blocks; ++block) {
    const T* first = input + sizes.first_row(block) * width;
    const float* sums = all_sums + 2 * block * width;
    const int64_t rows = sizes.rows_in(block);
    for (int64_t c = 0; c < width; ++c) {
      channels[c].add({sums[c], sums[width + c]}, rows, double(first[c]) - double(origin[c]));
    }
  }
  return channels;
}

Tensor group_norm_swish_nhwc(
    const Tensor& strided, int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon) {
  const Tensor input = strided.contiguous(), gains = floats(weight), biases = floats(bias);
  const int64_t batch = input.size(0), width = input.size(-1), in_group = width / groups;
  const int64_t positions = input.numel() / batch / width;
  const Sizes sizes{batch, positions, width, at::divup(positions, kBlock)};
  Tensor output = input.new_empty(input.sizes());
  Tensor block_sums = gains.new_empty({batch * sizes.blocks, 2, width});
  Tensor affine = gains.new_empty({batch, 3, width}); // y = (x - [0]) * [1] + [2]
  float *sums = block_sums.mutable_data_ptr<float>(), *terms = affine.mutable_data_ptr<float>();
  const float *gain = gains.const_data_ptr<float>(), *shift = biases.const_data_ptr<float>();

  dispatch(input, [&]<typename T>() {
    const T* x = input.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    sum_blocks(x, sizes, sums);
    parallel_rows(batch, 8 * sizes.blocks * width, [=](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const std::vector<Deviations> channels = merge_blocks(x, sizes, sums, item);
        const T* origin = x + item * positions * width;
        for (int64_t first = 0; first < width; first += in_group) {
          Deviations group;
          for (int64_t c = first; c < first + in_group; ++c) {
            group.add(channels[c], positions, double(origin[c]) - double(origin[first]));
          }
          const double size = positions * in_group, offset = group.sum / size;
          const double mean = double(origin[first]) + offset;
          const double variance = std::max(group.squares / size - offset * offset, 0.0);
          const float center = mean, rstd = 1 / std::sqrt(variance + epsilon);
          for (int64_t c = first; c < first + in_group; ++c) {
            float* term = terms + 3 * item * width + c;
            term[0] = center;
            term[width] = rstd * gain[c];
            term[2 * width] = shift[c] - (mean - center) * term[width];
          }
        }
      }
    });
    parallel_rows(batch * positions, width, [=](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* term = terms + 3 * (row / positions) * width;
        for_packs(0, width, [=](int64_t i, auto count) {
          const Pack centered = load(x + row * width + i, count) - load(term + i, count);
          const Pack normed =
              fmadd(centered, load(term + width + i, count), load(term + 2 * width + i, count));
          store(y + row * width + i, normed / inverse_sigmoid(normed), count);
        });
      }
    });
  });
  return output;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("group_norm_swish_nhwc", &group_norm_swish_nhwc);
}

} // namespace npu::simd
