// Small float matrices that stay in a thread's cache, and their product.
#pragma once

#include <atomic>
#include <vector>

#include "simd.h"

namespace npu::simd::tiles {

using Optional = std::optional<Tensor>;

constexpr int64_t kVec = Vec::size();

inline int64_t round_up(int64_t size, int64_t step) {
  return (size + step - 1) / step * step;
}

// Aligned floats, zero at first.
struct Buffer {
  std::vector<Vec> vectors;
  explicit Buffer(int64_t size) : vectors(size / kVec + 1, Vec(0.f)) {}
  operator float*() { return reinterpret_cast<float*>(vectors.data()); }
};

struct Matrix {
  float* data;
  int64_t row_stride, column_stride = 1;
  float& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Matrix from(int64_t row, int64_t column) const {
    return {&(*this)(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

template <int kRows, int kVectors>
[[gnu::flatten]] void multiply_in_registers(Matrix a, Matrix b, Matrix c, int64_t depth, bool add) {
  Vec sums[kRows * kVectors];
  const auto place = [&](int i) {
    return c.data + i / kVectors * c.row_stride + i % kVectors * kVec;
  };
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i] = Vec(0.f);
  }
  for (int64_t k = 0; k < depth; ++k, a.data += a.column_stride, b.data += b.row_stride) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const Vec left(a.data[i / kVectors * a.row_stride]);
      sums[i] = at::vec::fmadd(left, Vec::loadu(b.data + i % kVectors * kVec), sums[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    (add ? sums[i] + Vec::loadu(place(i)) : sums[i]).store(place(i));
  }
}

// c = a @ b, or c += a @ b. Rows of b and c are contiguous, and `columns` fills whole vectors.
// Six rows of sums take three quarters of the registers: AVX2 has 16, and the others have 32.
template <int kVectors = (kVec == 8 ? 2 : 4)>
void multiply(
    Matrix a, Matrix b, Matrix c, int64_t rows, int64_t columns, int64_t depth, bool add) {
  for (; columns >= kVectors * kVec; columns -= kVectors * kVec) {
    int64_t row = 0;
    const auto take = [&]<int kRows>() {
      for (; row + kRows <= rows; row += kRows) {
        multiply_in_registers<kRows, kVectors>(a.from(row, 0), b, c.from(row, 0), depth, add);
      }
    };
    take.template operator()<6>();
    take.template operator()<4>();
    take.template operator()<2>();
    take.template operator()<1>();
    b.data += kVectors * kVec, c.data += kVectors * kVec;
  }
  if constexpr (kVectors > 1) {
    multiply<kVectors / 2>(a, b, c, rows, columns, depth, add);
  }
}

// Up to four dimensions, of which the last is contiguous and those of size 1 broadcast.
template <typename T>
struct Rows {
  T* data = nullptr;
  int64_t strides[3] = {}, size = 0;

  /* implicit */ Rows(const Optional& tensor) {
    if (tensor) {
      data = static_cast<T*>(const_cast<void*>(tensor->const_data_ptr()));
      size = tensor->size(-1);
      for (int64_t dim = 0; dim < std::min<int64_t>(tensor->dim(), 3); ++dim) {
        strides[dim] = tensor->size(dim) == 1 ? 0 : tensor->stride(dim);
      }
    }
  }
  T* operator()(int64_t i, int64_t j = 0, int64_t k = 0) const {
    return data + i * strides[0] + j * strides[1] + k * strides[2];
  }
};

template <typename From, typename To>
void convert(const From* from, To* to, int64_t size) {
  for_packs(0, size, [=](int64_t i, auto count) { store(to + i, load(from + i, count), count); });
}

template <typename T>
void prefetch(const T* data, int64_t size) {
  for (int64_t i = 0; i < size; i += 64 / sizeof(T)) {
    __builtin_prefetch(data + i);
  }
}

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
  Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

inline void copy_column(Matrix from, Matrix to, int64_t size, float factor = 1) {
  for (int64_t i = 0; i < size; ++i) {
    to(i, 0) = from(i, 0) * factor;
  }
}

// Threads take tasks one by one, so tasks may differ much in cost.
template <typename MakeWorker, typename Body>
void for_tasks(int64_t count, const MakeWorker& make_worker, const Body& body) {
  std::atomic<int64_t> next{0};
  at::parallel_for(0, std::min<int64_t>(count, at::get_num_threads()), 1, [&](int64_t, int64_t) {
    auto worker = make_worker();
    for (int64_t task = next++; task < count; task = next++) {
      body(worker, task);
    }
  });
}

} // namespace npu::simd::tiles
