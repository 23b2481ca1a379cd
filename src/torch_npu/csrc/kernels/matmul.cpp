// A matrix product whose right operand is much the larger, as a layer's weight is, in float32
// arithmetic. csrc/device/Products.cpp says which those are.
//
// A BLAS rearranges both operands, which for a linear layer means transposing its whole weight in
// each call. Here the weight streams past as it lies, and the input and the result are transposed.
#include <memory>

#include "few_rows.h"

namespace npu::simd {
namespace {

// Up to here, dot products beat a mostly empty panel.
constexpr int64_t kFewRows = Vec::size() == 8 ? 8 : 16;
// A panel stays in the first-level cache, and a task's weights and sums in the second.
constexpr int64_t kDepth = 192;
constexpr int64_t kTaskWidth = 192;
constexpr int64_t kTaskHeight = 384;

// The size of nearly equal parts of at most `most`, where their count and size are multiples of those.
int64_t part_size(int64_t size, int64_t most, int64_t count_step, int64_t size_step) {
  return round_up(at::divup(size, round_up(at::divup(size, most), count_step)), size_step);
}

// The transpose of an input as floats, in panels of kColumns, in the order that a task reads them.
class Panels {
 public:
  template <typename T>
  Panels(const Matrix<T>& matrix, const Tensor& like)
      : strips_(at::divup(matrix.columns, kColumns)), depth_(part_size(matrix.rows, kDepth, 1, kColumns)) {
    const int64_t count = at::divup(matrix.rows, depth_) * strips_;
    memory_ = like.new_empty({count * depth_ * kColumns}, at::kFloat);
    data_ = memory_.mutable_data_ptr<float>();
    parallel_rows(count, depth_ * kColumns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i / strips_ * depth_, column = i % strips_ * kColumns;
        const Matrix<T> block = matrix.block(first, column, depth_, kColumns);
        if (block.columns < kColumns) { // leftovers could be denormal, and so slow
          std::fill_n(panel(first, column), depth_ * kColumns, 0.f);
        }
        widen(block, panel(first, column), kColumns);
      }
    });
  }

  int64_t depth() const { return depth_; }

  float* panel(int64_t first, int64_t column) const {
    return data_ + (first * strips_ + column / kColumns * depth_) * kColumns;
  }

 private:
  const int64_t strips_, depth_;
  Tensor memory_;
  float* data_;
};

struct alignas(kCacheLine) Workspace {
  float weights[kTaskWidth * kDepth];
  float sums[kTaskWidth * kTaskHeight] = {}; // one strip of kColumns after another
};

// Sums `weights` times the panels' columns [start, end). `next` are the thread's next weights.
template <typename T>
void accumulate(
    const Matrix<T>& weights, const Panels& panels, int64_t start, int64_t end, const Matrix<T>& next,
    Workspace& space) {
  const int64_t depth = panels.depth();
  const int64_t tiles = at::divup(end - start, kColumns) * at::divup(weights.rows, kRows);
  for (int64_t first = 0; first < weights.columns; first += depth) {
    const Matrix<T> block = weights.block(0, first, kTaskWidth, depth);
    widen_rows(block, space.weights, kDepth);
    const int64_t then = first + depth < weights.columns ? first + depth : 0;
    Prefetcher prefetcher(
        (then ? weights : next).block(0, then, kTaskWidth, depth),
        tiles * at::divup(block.columns, kPrefetchPeriod));
    for (int64_t column = start; column < end; column += kColumns) {
      const float* panel = panels.panel(first, column);
      const float* soon = column + kColumns < end ? panel + depth * kColumns : panels.panel(then, start);
      for (int64_t row = 0; row < weights.rows; row += kRows) {
        float* sums = space.sums + (column - start) * kTaskWidth + row * kColumns;
        const Tile tile{space.weights + row * kDepth, panel, block.columns, sums, first > 0, soon};
        kTileKernels<kDepth>[std::min(kRows, weights.rows - row) - 1](tile, prefetcher);
        soon += depth / kPrefetchPeriod * kColumns;
      }
    }
  }
}

template <typename T>
void write_transposed(const Product<T>& part, const float* sums) {
  constexpr int64_t kSide = Vec::size();
  alignas(kCacheLine) float rows[kSide][kTaskWidth];
  for (int64_t first = 0; first < part.left.rows; first += kSide) {
    const float* strip = sums + first / kColumns * kColumns * kTaskWidth + first % kColumns;
    for (int64_t i = 0; i < part.right.columns; i += kSide) {
      at::vec::transpose_mxn<float, kSide, kSide>(strip + i * kColumns, kColumns, &rows[0][i], kTaskWidth);
    }
    for (int64_t row = first; row < std::min(first + kSide, part.left.rows); ++row) {
      for_packs(0, part.right.columns, [&](int64_t i, auto count) {
        part.write(row, i, load(&rows[row - first][i], count), count);
      });
    }
  }
}

// For a `right` whose columns lie in memory.
template <typename T>
void multiply_by_tiles(const Product<T>& product, const Tensor& like) {
  const Panels panels(product.left.transposed(), like);
  const Matrix<T> weights = product.right.transposed();
  const int64_t rows = product.left.rows, height = part_size(rows, kTaskHeight, 1, kColumns);
  const int64_t width = part_size(weights.rows, kTaskWidth, at::get_num_threads(), kRows);
  const auto weights_of = [&](int64_t task) {
    return weights.block(task * width, 0, width, weights.columns);
  };
  at::parallel_for(0, at::divup(weights.rows, width), 1, [&](int64_t begin, int64_t end) {
    thread_local const auto space = std::make_unique<Workspace>();
    for (int64_t task = begin; task < end; ++task) {
      for (int64_t row = 0; row < rows; row += height) {
        const Matrix<T> next = weights_of(std::min(task + 1, end - 1));
        accumulate(weights_of(task), panels, row, std::min(row + height, rows), next, *space);
        write_transposed(product.block(row, task * width, height, width), space->sums);
      }
    }
  });
}

template <typename T>
void multiply_few_rows(const Product<T>& product) {
  const int64_t columns = product.right.columns;
  const int64_t most = product.right.column_stride == 1 ? few_rows::kTaskColumns : columns;
  const int64_t width = part_size(columns, most, at::get_num_threads(), kColumns);
  at::parallel_for(0, at::divup(columns, width), 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      few_rows::multiply(product.block(0, task * width, product.left.rows, width));
    }
  });
}

// Neither matrix is empty. The rows of `left` lie in memory, and the rows or columns of `right`.
Tensor matmul(const Tensor& left, const Tensor& right, const std::optional<Tensor>& bias) {
  Tensor result = left.new_empty({left.size(0), right.size(1)});
  const Tensor addend = bias ? floats(*bias) : Tensor();
  dispatch(left, [&]<typename T>() {
    const Product<T> product{
        Matrix<T>::of(left), Matrix<T>::of(right), bias ? addend.const_data_ptr<float>() : nullptr,
        result.mutable_data_ptr<T>()};
    const bool is_few = left.size(0) <= kFewRows || right.stride(1) == 1;
    is_few ? multiply_few_rows(product) : multiply_by_tiles(product, left);
  });
  return result;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("matmul", &matmul);
}

} // namespace npu::simd
