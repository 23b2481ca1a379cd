// Many matrix products at once, in float32 arithmetic.
//
// An expert often has too few rows for a BLAS to hide the time that its weights take to arrive.
// Here threads take tiles of any product, widen the operands on their way into the cache, and fetch
// the next block of weights while they multiply the current one.
#include <atomic>
#include <memory>
#include <vector>

#include "few_rows.h"

namespace npu::simd {
namespace {

// A panel of kDepth packs stays in the first-level cache, and a task's other buffers in the second.
constexpr int64_t kDepth = 128;
constexpr int64_t kTaskRows = 288;
constexpr int64_t kTaskColumns = 256;
// Up to this many rows, weights are used as they arrive.
constexpr int64_t kFewRows = 6;

struct alignas(kCacheLine) Workspace {
  float left[kTaskRows * kDepth];
  float panel[kDepth * kColumns] = {};
  float sums[kTaskRows * kTaskColumns]; // one strip of kColumns after another
};

template <typename T>
bool has_few_rows(const Matrix<T>& left) {
  return left.rows <= kFewRows && left.column_stride == 1;
}

// One block of a product's result. `next` is the block that this thread takes then.
template <typename T>
void run_task(const Product<T>& task, const Product<T>& next, Workspace& space) {
  const Matrix<T>&left = task.left, &right = task.right;
  if (has_few_rows(left)) {
    return few_rows::multiply(task);
  }
  const auto sums_at = [&](int64_t row, int64_t column) {
    return space.sums + column * left.rows + row * kColumns;
  };
  const int64_t strips = at::divup(right.columns, kColumns), tiles = at::divup(left.rows, kRows);
  std::fill_n(space.sums, strips * kColumns * left.rows, 0.f);
  for (int64_t first = 0; first < left.columns; first += kDepth) {
    const Matrix<T> block = right.block(first, 0, kDepth, kTaskColumns);
    const int64_t then = first + kDepth < left.columns ? first + kDepth : 0;
    Prefetcher prefetcher(
        (then ? right : next.right).block(then, 0, kDepth, kTaskColumns),
        strips * tiles * at::divup(block.rows, kPrefetchPeriod));
    widen(left.block(0, first, left.rows, kDepth), space.left, kDepth);
    for (int64_t column = 0; column < right.columns; column += kColumns) {
      widen(block.block(0, column, kDepth, kColumns), space.panel, kColumns);
      // Tiles of nearly equal height: a last one of a single row would leave the FMA units idle.
      for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
        const int64_t height = (left.rows - row) / (tiles - tile);
        float* sums = sums_at(row, column);
        kTileKernels<kDepth>[height - 1](
            {space.left + row * kDepth, space.panel, block.rows, sums, /*adds=*/true, sums}, prefetcher);
        row += height;
      }
    }
  }
  for (int64_t row = 0; row < left.rows; ++row) {
    for_packs(0, right.columns, [&](int64_t i, auto count) {
      task.write(row, i, load(sums_at(row, i), Whole{}), count);
    });
  }
}

template <typename T>
void multiply(const std::vector<Product<T>>& products) {
  std::vector<Product<T>> tasks;
  int64_t work = 0;
  for (const Product<T>& product : products) {
    const Matrix<T>&left = product.left, &right = product.right;
    const int64_t blocks = std::max<int64_t>(at::divup(left.rows, kTaskRows), 1);
    const int64_t height = at::divup(left.rows, blocks);
    const int64_t width = has_few_rows(left) ? few_rows::kTaskColumns : kTaskColumns;
    for (int64_t row = 0; row < left.rows; row += height) {
      for (int64_t column = 0; column < right.columns; column += width) {
        tasks.push_back(product.block(row, column, height, width));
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
        run_task(tasks[current], tasks[std::min(next, count - 1)], *space);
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
