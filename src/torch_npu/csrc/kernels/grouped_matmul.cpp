// Many matrix products at once, in float32 arithmetic.
//
// An expert often has too few rows for a BLAS to hide the time that its weights take to arrive.
// Here threads take tiles of any product, widen the operands on their way into the cache, and fetch
// the next block of weights while they multiply the current one.
#include <array>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "simd.h"

namespace npu::simd {
namespace {

// The register tile is kRows packs: 12 of AVX2's 16 registers, or 24 of the 32 that others have.
constexpr int64_t kRows = Vec::size() == 8 ? 6 : 12;
constexpr int64_t kColumns = Pack::kSize;
// A panel of kDepth packs stays in the first-level cache, and a task's other buffers in the second.
constexpr int64_t kDepth = 128;
constexpr int64_t kTaskRows = 288;
constexpr int64_t kTaskColumns = 256;
// Up to this many rows, weights are used as they arrive, in runs as long as the cache allows.
constexpr int64_t kFewRows = 6;
constexpr int64_t kStreamColumns = 1024;
constexpr int64_t kCacheLine = 64;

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

template <typename T>
struct Product {
  Matrix<T> left, right;
  const float* bias; // or null
  T* result; // contiguous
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
  constexpr int64_t kSide = Vec::size();
  alignas(kCacheLine) float strip[kSide * kDepth];
  for (int64_t column = 0; column < source.columns; column += kSide) {
    for (int64_t first = 0; first < source.rows; first += kDepth) {
      const Matrix<T> part = source.block(first, column, kDepth, kSide).transposed();
      widen_rows(part, strip, kDepth);
      std::fill(strip + part.rows * kDepth, std::end(strip), 0.f);
      for (int64_t row = 0; row < part.columns; row += kSide) {
        float* corner = target + (first + row) * pitch + column;
        at::vec::transpose_mxn<float, kSide, kSide>(strip + row, kDepth, corner, pitch);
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

// sums += left @ panel, for `Rows` rows of one pack.
template <int64_t Rows>
[[gnu::flatten]] void multiply_tile(
    const float* left, const float* panel, int64_t depth, float* sums, Prefetcher& shared) {
  Prefetcher prefetcher = shared; // a copy can live in registers
  Pack totals[Rows];
  for (int64_t first = 0; first < depth; first += kPrefetchPeriod) {
    prefetcher.step();
    const int64_t last = std::min(first + kPrefetchPeriod, depth);
    for (int64_t k = first; k < last; ++k) {
      const Pack weights = load(panel + k * kColumns, Whole{});
#pragma GCC unroll 12
      for (int64_t row = 0; row < Rows; ++row) {
        totals[row] = fmadd(left[row * kDepth + k], weights, totals[row]);
      }
    }
  }
#pragma GCC unroll 12
  for (int64_t row = 0; row < Rows; ++row) {
    store(sums + row * kColumns, load(sums + row * kColumns, Whole{}) + totals[row], Whole{});
  }
  shared = prefetcher;
}

constexpr auto kTileKernels = []<size_t... Rows>(std::index_sequence<Rows...>) {
  return std::array{&multiply_tile<Rows + 1>...};
}(std::make_index_sequence<kRows>{});

struct alignas(kCacheLine) Workspace {
  float left[kTaskRows * kDepth];
  float panel[kDepth * kColumns] = {};
  float sums[kTaskRows * kTaskColumns]; // one strip of kColumns after another
};

// Loads a pack, and asks for the one that lies `distance` elements further on.
template <typename T, typename Count>
Pack load_ahead(const T* data, Count count, int64_t distance) {
  for (size_t byte = 0; byte < kColumns * sizeof(T); byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(data + distance) + byte, 0, /*locality=*/2);
  }
  return load(data, count);
}

template <typename T>
bool has_few_rows(const Matrix<T>& left) {
  return left.rows <= kFewRows && left.column_stride == 1;
}

// A block of one product's result.
template <typename T>
struct Task {
  Matrix<T> left, right;
  const float* bias;
  T* result;
  int64_t result_pitch;

  Matrix<T> weights(int64_t first) const {
    return right.block(first, 0, kDepth, right.columns);
  }

  // The pack of sums for that row which starts at `column`.
  float* sums_at(Workspace& space, int64_t row, int64_t column) const {
    return space.sums + column * left.rows + row * kColumns;
  }

  void run(Workspace& space, const Task& next) const {
    std::fill_n(space.sums, at::divup(right.columns, kColumns) * kColumns * left.rows, 0.f);
    if (!has_few_rows(left)) {
      add_blocks(space, next);
    } else if (right.column_stride == 1) {
      int64_t first = 0;
      for (; first + 4 <= right.rows; first += 4) {
        add_weight_rows<4>(space, first);
      }
      for (; first < right.rows; ++first) {
        add_weight_rows<1>(space, first);
      }
    } else {
      add_dot_products(space);
    }
    for (int64_t row = 0; row < left.rows; ++row) {
      for_packs(0, right.columns, [&](int64_t i, auto count) {
        const Pack total = load(sums_at(space, row, i), Whole{});
        store(result + row * result_pitch + i, bias ? total + load(bias + i, count) : total, count);
      });
    }
  }

  void add_blocks(Workspace& space, const Task& next) const {
    const int64_t strips = at::divup(right.columns, kColumns), tiles = at::divup(left.rows, kRows);
    for (int64_t first = 0; first < left.columns; first += kDepth) {
      const Matrix<T> block = weights(first);
      Prefetcher prefetcher(
          first + kDepth < left.columns ? weights(first + kDepth) : next.weights(0),
          strips * tiles * at::divup(block.rows, kPrefetchPeriod));
      widen(left.block(0, first, left.rows, kDepth), space.left, kDepth);
      for (int64_t column = 0; column < right.columns; column += kColumns) {
        widen(block.block(0, column, kDepth, kColumns), space.panel, kColumns);
        // Tiles of nearly equal height: a last one of a single row would leave the FMA units idle.
        for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
          const int64_t height = (left.rows - row) / (tiles - tile);
          float* sums = sums_at(space, row, column);
          const float* values = space.left + row * kDepth;
          kTileKernels[height - 1](values, space.panel, block.rows, sums, prefetcher);
          row += height;
        }
      }
    }
  }

  template <int64_t Count>
  void add_weight_rows(Workspace& space, int64_t first) const {
    const int64_t rows = left.rows, stride = right.row_stride;
    const T* weights = right.data + first * stride;
    float factors[kFewRows][Count];
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(left.data + row * left.row_stride + first, Count, factors[row]);
    }
    float* all_sums = space.sums;
    for_packs(0, right.columns, [=, &factors](int64_t i, auto count) {
      Pack packs[Count];
#pragma GCC unroll 4
      for (int64_t k = 0; k < Count; ++k) {
        packs[k] = load_ahead(weights + k * stride + i, count, 2 * Count * stride);
      }
      for (int64_t row = 0; row < rows; ++row) {
        Pack total;
#pragma GCC unroll 4
        for (int64_t k = 0; k < Count; ++k) {
          total = fmadd(factors[row][k], packs[k], total);
        }
        float* sums = all_sums + i * rows + row * kColumns;
        store(sums, load(sums, Whole{}) + total, Whole{});
      }
    });
  }

  void add_dot_products(Workspace& space) const {
    const int64_t stride = right.column_stride;
    for (int64_t column = 0; column < right.columns; ++column) {
      const T* weights = right.data + column * stride;
      const int64_t lane = column % kColumns;
      for (int64_t row = 0; row < left.rows; ++row) {
        const T* values = left.data + row * left.row_stride;
        sums_at(space, row, column - lane)[lane] = sum_packs(right.rows, [=](int64_t i, auto count) {
          return load(values + i, count) * load_ahead(weights + i, count, 2 * stride);
        });
      }
    }
  }
};

template <typename T>
void multiply(const std::vector<Product<T>>& products) {
  std::vector<Task<T>> tasks;
  int64_t work = 0;
  for (const auto& [left, right, bias, result] : products) {
    const int64_t blocks = std::max<int64_t>(at::divup(left.rows, kTaskRows), 1);
    const int64_t height = at::divup(left.rows, blocks);
    const int64_t width = has_few_rows(left) ? kStreamColumns : kTaskColumns;
    for (int64_t row = 0; row < left.rows; row += height) {
      for (int64_t column = 0; column < right.columns; column += width) {
        tasks.push_back(
            {left.block(row, 0, height, left.columns),
             right.block(0, column, right.rows, width),
             bias ? bias + column : nullptr,
             result + row * right.columns + column,
             right.columns});
      }
    }
    work += left.rows * left.columns * right.columns / kColumns;
  }

  // Groups differ in size, so threads take tasks as they go: each one ahead, to fetch its weights.
  const int64_t count = tasks.size();
  const int64_t threads = std::min<int64_t>({at::get_num_threads(), count, work / kGrain + 1});
  std::atomic<int64_t> taken = threads;
  at::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    thread_local const auto space = std::make_unique<Workspace>();
    for (int64_t first = begin; first < end; ++first) {
      for (int64_t current = first, next; current < count; current = next) {
        next = taken++;
        tasks[current].run(*space, tasks[std::min(next, count - 1)]);
      }
    }
  });
}

// Rows [ends[g - 1], ends[g]) of x times weight g. The weights are matrices, or one stack of them.
Tensor multiply_row_groups(
    const Tensor& x,
    at::TensorList weights,
    const std::optional<Tensor>& bias,
    at::IntArrayRef ends) {
  const int64_t width = weights[0].size(-1);
  Tensor output = x.new_empty({x.size(0), width});
  dispatch(x, [&]<typename T>() {
    T* result = output.mutable_data_ptr<T>();
    std::vector<Product<T>> products;
    int64_t start = 0;
    for (size_t group = 0; group < ends.size(); start = ends[group++]) {
      products.push_back(
          {Matrix<T>::of(x).block(start, 0, ends[group] - start, x.size(1)),
           weights[0].dim() == 3 ? Matrix<T>::of(weights[0], group * weights[0].stride(0))
                                 : Matrix<T>::of(weights[group]),
           bias ? bias->const_data_ptr<float>() + group * width : nullptr,
           result + start * width});
    }
    std::fill(result + start * width, result + output.numel(), T(0));
    multiply(products);
  });
  return output;
}

// Columns [ends[g - 1], ends[g]) of x times the same rows of weight, for each g.
Tensor multiply_depth_groups(const Tensor& x, const Tensor& weight, at::IntArrayRef ends) {
  const int64_t height = x.size(0), width = weight.size(1);
  Tensor output = x.new_empty({static_cast<int64_t>(ends.size()), height, width});
  dispatch(x, [&]<typename T>() {
    std::vector<Product<T>> products;
    int64_t start = 0;
    for (size_t group = 0; group < ends.size(); start = ends[group++]) {
      products.push_back(
          {Matrix<T>::of(x).block(0, start, height, ends[group] - start),
           Matrix<T>::of(weight).block(start, 0, ends[group] - start, width),
           nullptr,
           output.mutable_data_ptr<T>() + group * height * width});
    }
    multiply(products);
  });
  return output;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("multiply_row_groups", &multiply_row_groups);
  library.def("multiply_depth_groups", &multiply_depth_groups);
}

} // namespace npu::simd
