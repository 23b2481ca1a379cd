// Group norm followed by swish, for an input that is (N, C, ...).
#include <cmath>
#include <memory>

#include "simd.h"

namespace npu::simd {
namespace {

struct Shape {
  int64_t groups; // in one batch item
  int64_t channels; // in one group
  int64_t positions; // in one channel

  Shape(const Tensor& input, int64_t groups)
      : groups(groups),
        channels(input.size(1) / groups),
        positions(c10::size_from_dim_(2, input.sizes())) {}

  int64_t group_size() const {
    return channels * positions;
  }
  int64_t first_channel(int64_t group) const {
    return group % groups * channels;
  }
};

struct Moments {
  double mean = 0;
  double variance = 0;
};

// Two passes over each block while it is in the L1 cache, then Chan's formula to merge the blocks.
// Unlike a sum of squares, this stays right when the mean dwarfs the spread.
template <typename T>
Moments moments_of(const T* x, int64_t size) {
  constexpr int64_t kBlock = 2048;
  double mean = 0;
  double squares = 0;
  for (int64_t seen = 0; seen < size; seen += kBlock) {
    const int64_t length = std::min(kBlock, size - seen);
    const T* block = x + seen;
    const float origin = block[0];
    const double offset =
        sum_packs(length, [=](int64_t i, auto count) { return load(block + i, count) - origin; });
    const double block_mean = origin + offset / length;
    const float center = block_mean;
    const double around_center = sum_packs(length, [=](int64_t i, auto count) {
      prefetch(block + kBlock + i);
      const Pack deviation = load(block + i, count) - center;
      return deviation * deviation;
    });
    const double rounding = block_mean - center;
    const double shift = block_mean - mean;
    const double share = static_cast<double>(length) / (seen + length);
    squares += around_center - length * rounding * rounding + shift * shift * seen * share;
    mean += shift * share;
  }
  return {mean, std::max(squares, 0.0) / size};
}

// x - mean, with the part of the mean that float32 cannot hold kept apart.
struct Centering {
  float mean;
  float remainder;

  explicit Centering(double exact) : mean(exact), remainder(exact - mean) {}

  Pack operator()(const Pack& x) const {
    return x - mean - remainder;
  }
};

std::tuple<Tensor, Tensor, Tensor> group_norm_swish(
    const Tensor& strided,
    int64_t groups,
    const Tensor& any_weight,
    const Tensor& any_bias,
    std::optional<double> eps,
    std::optional<double> swish_scale) {
  const Tensor input = strided.contiguous(), weight = floats(any_weight), bias = floats(any_bias);
  const double epsilon = eps.value_or(1e-5);
  const Shape shape(input, groups);
  Tensor output = input.new_empty(input.sizes());
  Tensor mean = weight.new_empty({input.size(0), groups});
  Tensor rstd = weight.new_empty({input.size(0), groups});
  const float* gains = weight.const_data_ptr<float>();
  const float* biases = bias.const_data_ptr<float>();
  float* means = mean.mutable_data_ptr<float>();
  float* scales = rstd.mutable_data_ptr<float>();
  const float beta = swish_scale.value_or(1);

  dispatch(input, [&]<typename T>() {
    const T* x = input.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    parallel_rows(mean.numel(), shape.group_size(), [=](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        int64_t at = group * shape.group_size();
        const Moments moments = moments_of(x + at, shape.group_size());
        const Centering center(moments.mean);
        means[group] = center.mean;
        scales[group] = 1 / std::sqrt(moments.variance + epsilon);
        for (int64_t c = 0; c < shape.channels; ++c, at += shape.positions) {
          const float gain = scales[group] * gains[shape.first_channel(group) + c];
          const float shift = biases[shape.first_channel(group) + c] - center.remainder * gain;
          for_packs(at, at + shape.positions, [=](int64_t i, auto count) {
            const Pack normed = fmadd(load(x + i, count) - center.mean, gain, shift);
            store(y + i, normed / inverse_sigmoid(normed * beta), count);
          });
        }
      }
    });
  });
  return {output, mean.to(input.scalar_type()), rstd.to(input.scalar_type())};
}

// Returns the gradients of the input, the weight and the bias. All tensors are contiguous, and
// all but the first two are float32.
std::tuple<Tensor, Tensor, Tensor> group_norm_swish_backward(
    const Tensor& grad,
    const Tensor& input,
    int64_t groups,
    const Tensor& weight,
    const Tensor& bias,
    const Tensor& mean,
    const Tensor& rstd,
    double swish_scale) {
  const Shape shape(input, groups);
  Tensor grad_input = input.new_empty(input.sizes());
  Tensor grad_weight = weight.new_empty({input.size(0), input.size(1)});
  Tensor grad_bias = weight.new_empty({input.size(0), input.size(1)});
  const float* gains = weight.const_data_ptr<float>();
  const float* biases = bias.const_data_ptr<float>();
  const float* means = mean.const_data_ptr<float>();
  const float* scales = rstd.const_data_ptr<float>();
  float* dgains = grad_weight.mutable_data_ptr<float>();
  float* dbiases = grad_bias.mutable_data_ptr<float>();
  const float beta = swish_scale;
  const int64_t size = shape.group_size();

  dispatch(input, [&]<typename T>() {
    parallel_rows(mean.numel(), size, [&](int64_t begin, int64_t end) {
      // The gradient before swish, kept so that the second pass needs no exponential.
      const auto scratch = std::make_unique_for_overwrite<float[]>(size);
      float* dz = scratch.get();
      for (int64_t group = begin; group < end; ++group) {
        const T* dy = grad.const_data_ptr<T>() + group * size;
        const T* x = input.const_data_ptr<T>() + group * size;
        T* dx = grad_input.mutable_data_ptr<T>() + group * size;
        const float scale = scales[group];
        // The given mean may have been rounded to half precision.
        const float rough = means[group];
        const Centering center(
            rough + sum_packs(size, [=](int64_t i, auto n) { return load(x + i, n) - rough; }) / size);

        double along_mean = 0;
        double along_x = 0;
        for (int64_t c = 0, at = 0; c < shape.channels; ++c, at += shape.positions) {
          const float gain = gains[shape.first_channel(group) + c];
          const float shift = biases[shape.first_channel(group) + c];
          const double dgain = sum_packs(shape.positions, [=](int64_t i, auto count) {
            const Pack unit = center(load(x + at + i, count)) * scale;
            const Pack z = fmadd(unit, gain * beta, shift * beta);
            const Pack slope = load(dy + at + i, count) * swish_slope(z, 1.f / inverse_sigmoid(z));
            store(dz + at + i, slope, count);
            return slope * unit;
          });
          const double dbias =
              sum_packs(shape.positions, [=](int64_t i, auto n) { return load(dz + at + i, n); });
          dgains[group * shape.channels + c] = dgain;
          dbiases[group * shape.channels + c] = dbias;
          along_x += dgain * gain / size;
          along_mean += dbias * gain / size;
        }

        const float slope = -along_x * scale * scale;
        const float offset = -along_mean * scale;
        for (int64_t c = 0, at = 0; c < shape.channels; ++c, at += shape.positions) {
          const float gain = gains[shape.first_channel(group) + c] * scale;
          for_packs(at, at + shape.positions, [=](int64_t i, auto count) {
            const Pack through_moments = fmadd(center(load(x + i, count)), slope, offset);
            store(dx + i, fmadd(load(dz + i, count), gain, through_moments), count);
          });
        }
      }
    });
  });
  return {grad_input, grad_weight.sum(0), grad_bias.sum(0)};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("group_norm_swish", &group_norm_swish);
  library.def("group_norm_swish_backward", &group_norm_swish_backward);
}

} // namespace npu::simd
