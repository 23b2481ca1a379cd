// A few rows times a large matrix, as in decoding. That takes as long as the matrix takes to arrive
// from memory, so it is read once, in long runs, and goes straight into the registers.
#pragma once

#include <vector>

#include "product.h"

namespace npu::simd::few_rows {

// Scratch floats of this thread's, aligned to a vector.
inline float* scratch(int64_t size) {
  thread_local std::vector<Vec> vectors;
  vectors.resize(std::max<size_t>(vectors.size(), size / Vec::size() + 1));
  return reinterpret_cast<float*>(vectors.data());
}

// A pack in an order that is the same for each load, and zero past `count`. A bfloat16 is the high
// half of a float, so the odd and the even ones take one instruction each.
template <typename T, typename Count>
Pack load_shuffled(const T* data, Count count) {
  if constexpr (!std::is_same_v<T, at::BFloat16>) {
    return pad(load(data, count), count);
  } else if constexpr (std::is_same_v<Count, Whole>) {
    using Bits = at::vec::Vectorized<int32_t>;
    const Bits pairs = Bits::loadu(data);
    return {at::vec::cast<float>(pairs << Bits(16)), at::vec::cast<float>(pairs & Bits(-65536))};
  } else {
    T padded[kColumns] = {};
    std::copy_n(data, count, padded);
    return load_shuffled(padded, Whole{});
  }
}

// For a `right` whose columns lie in memory, as a linear layer's weight does.
template <typename T>
class DotProducts {
 public:
  explicit DotProducts(const Product<T>& product) : product_(product) {
    for (int64_t row = 0; row < product.left.rows; ++row) {
      const T* values = product.left.data + row * product.left.row_stride;
      for_packs(0, depth_, [&](int64_t i, auto count) {
        store(left_ + row * pitch_ + i, load_shuffled(values + i, count), Whole{});
      });
    }
  }

  void run() const {
    // Columns that are far apart: a core fetches several streams faster than one.
    const int64_t columns = product_.right.columns, apart = columns / kStreams;
    for (int64_t column = 0; column < apart; ++column) {
      all_rows<kStreams>(column, apart);
    }
    for (int64_t column = apart * kStreams; column < columns; ++column) {
      all_rows<1>(column, 0);
    }
  }

 private:
  // Their sums fit in the registers, beside a vector of each stream and one of a row.
  static constexpr int kStreams = Vec::size() == 8 ? 3 : 4;
  static constexpr int kMostRows = 4;
  static constexpr int64_t kBytesAhead = 1024;

  template <int Columns>
  void all_rows(int64_t column, int64_t apart) const {
    int64_t row = 0;
    const auto take = [&]<int Rows>() {
      for (; row + Rows <= product_.left.rows; row += Rows) {
        multiply<Rows, Columns>(row, column, apart);
      }
    };
    take.template operator()<kMostRows>(), take.template operator()<3>();
    take.template operator()<2>(), take.template operator()<1>();
  }

  template <int Rows, int Columns>
  [[gnu::flatten]] void multiply(int64_t row, int64_t column, int64_t apart) const {
    const int64_t stride = product_.right.column_stride, pitch = pitch_, step = fetch_step_;
    const T* right = product_.right.data + column * stride;
    const float* left = left_ + row * pitch;
    // Later passes find these columns in the cache, so each fetches its share of the next ones.
    const T* wanted = right + (passes_ == 1 ? kBytesAhead / sizeof(T) : stride + row / kMostRows * share_);
    Vec sums[Rows * Columns];
#pragma GCC unroll 16
    for (Vec& total : sums) {
      total = Vec(0.f);
    }
    for_packs(0, depth_, [&](int64_t i, auto count) {
      const auto add_half = [&](Vec Pack::* half) {
        Vec weights[Columns];
#pragma GCC unroll 4
        for (int c = 0; c < Columns; ++c) {
          weights[c] = load_shuffled(right + c * apart * stride + i, count).*half;
        }
#pragma GCC unroll 16
        for (int j = 0; j < Rows * Columns; ++j) {
          const Vec values = load(left + j / Columns * pitch + i, Whole{}).*half;
          sums[j] = at::vec::fmadd(values, weights[j % Columns], sums[j]);
        }
      };
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) {
        prefetch(wanted + c * apart * stride);
      }
      add_half(&Pack::low);
      add_half(&Pack::high);
      wanted += step;
    });
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Columns; ++i) {
      const int64_t place = column + i % Columns * apart;
      const float total = at::vec::vec_reduce_all<float>(std::plus<Vec>(), sums[i]);
      product_.result[(row + i / Columns) * product_.result_pitch + place] =
          product_.bias ? total + product_.bias[place] : total;
    }
  }

  const Product<T> product_;
  const int64_t depth_ = product_.left.columns, pitch_ = round_up(depth_, kColumns);
  const int64_t passes_ = at::divup(product_.left.rows, kMostRows);
  const int64_t share_ = at::divup(depth_, passes_), fetch_step_ = at::divup(kColumns, passes_);
  float* const left_ = scratch(product_.left.rows * pitch_);
};

// For a `right` whose rows lie in memory: adds `Count` of them, from `first` on, to the sums.
template <int64_t Count, typename T>
void add_rows(const Product<T>& product, int64_t first, float* factors, float* all_sums) {
  const int64_t rows = product.left.rows, stride = product.right.row_stride;
  const T* weights = product.right.data + first * stride;
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(product.left.data + row * product.left.row_stride + first, Count, factors + row * Count);
  }
  for_packs(0, product.right.columns, [=](int64_t i, auto count) {
    Pack packs[Count];
#pragma GCC unroll 8
    for (int64_t k = 0; k < Count; ++k) {
      prefetch(weights + (k + Count) * stride + i);
      packs[k] = load(weights + k * stride + i, count);
    }
    for (int64_t row = 0; row < rows; ++row) {
      Pack total;
#pragma GCC unroll 8
      for (int64_t k = 0; k < Count; ++k) {
        total = fmadd(factors[row * Count + k], packs[k], total);
      }
      float* sums = all_sums + i * rows + row * kColumns;
      store(sums, load(sums, Whole{}) + total, Whole{});
    }
  });
}

template <typename T>
void sum_rows(const Product<T>& product) {
  constexpr int64_t kAtOnce = Vec::size() / 2; // half of the registers
  const int64_t rows = product.left.rows, depth = product.left.columns;
  const int64_t size = round_up(product.right.columns, kColumns) * rows;
  float *sums = scratch(size + rows * kAtOnce), *factors = sums + size;
  std::fill_n(sums, size, 0.f);
  int64_t first = 0;
  for (; first + kAtOnce <= depth; first += kAtOnce) {
    add_rows<kAtOnce>(product, first, factors, sums);
  }
  for (; first < depth; ++first) {
    add_rows<1>(product, first, factors, sums);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for_packs(0, product.right.columns, [&](int64_t i, auto count) {
      product.write(row, i, load(sums + i * rows + row * kColumns, Whole{}), count);
    });
  }
}

// How many columns one task should have: runs should be long, but the sums must stay in the cache.
constexpr int64_t kTaskColumns = 1024;

// On this thread. The rows of `left` lie in memory.
template <typename T>
void multiply(const Product<T>& product) {
  product.right.column_stride == 1 ? sum_rows(product) : DotProducts<T>(product).run();
}

} // namespace npu::simd::few_rows
