// Rotary position embedding. Every tensor has four dimensions and contiguous rows; the first three
// may have any strides, so transposed inputs and broadcast tables are read where they are.
#include <array>

#include "simd.h"

namespace npu::simd {
namespace {

using Index = std::array<int64_t, 3>;

// Steps through the rows of a tensor in order, without dividing.
class RowCursor {
 public:
  RowCursor(const Index& sizes, int64_t row)
      : sizes_(sizes), index_{row / (sizes[1] * sizes[2]), row / sizes[2] % sizes[1], row % sizes[2]} {}

  const Index& operator*() const {
    return index_;
  }
  void operator++() {
    for (int dim = 2; ++index_[dim] == sizes_[dim] && dim > 0; --dim) {
      index_[dim] = 0;
    }
  }

 private:
  Index sizes_;
  Index index_;
};

Index leading_sizes(const Tensor& tensor) {
  return {tensor.size(0), tensor.size(1), tensor.size(2)};
}

template <typename T>
class Rows {
 public:
  explicit Rows(const Tensor& tensor) : data_(static_cast<T*>(tensor.data_ptr())) {
    for (int dim = 0; dim < 3; ++dim) {
      strides_[dim] = tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
    }
  }
  T* operator[](const Index& index) const {
    return data_ + index[0] * strides_[0] + index[1] * strides_[1] + index[2] * strides_[2];
  }

 private:
  T* data_;
  Index strides_;
};

// The first and the second members of some pairs.
struct Pairs {
  Pack first, second;
};

// Pairs are half a row apart.
struct Halves {
  int64_t pairs;

  template <typename T, typename Count>
  Pairs read(const T* row, int64_t i, Count count) const {
    return {load(row + i, count), load(row + pairs + i, count)};
  }
  template <typename T, typename Count>
  void write(T* row, int64_t i, const Pairs& values, Count count) const {
    store(row + i, values.first, count);
    store(row + pairs + i, values.second, count);
  }
};

// Pairs are neighbours.
struct Neighbours {
  int64_t pairs;

  template <typename T, typename Count>
  Pairs read(const T* row, int64_t i, Count count) const {
    const Pack front = load(row + 2 * i, std::min<int64_t>(2 * count, Pack::kSize));
    const Pack back =
        2 * count > Pack::kSize ? load(row + 2 * i + Pack::kSize, 2 * count - Pack::kSize) : Pack();
    const auto [front_first, front_second] = at::vec::deinterleave2(front.low, front.high);
    const auto [back_first, back_second] = at::vec::deinterleave2(back.low, back.high);
    return {{front_first, back_first}, {front_second, back_second}};
  }
  template <typename T, typename Count>
  void write(T* row, int64_t i, const Pairs& values, Count count) const {
    const auto [a, b] = at::vec::interleave2(values.first.low, values.second.low);
    store(row + 2 * i, {a, b}, std::min<int64_t>(2 * count, Pack::kSize));
    if (2 * count > Pack::kSize) {
      const auto [c, d] = at::vec::interleave2(values.first.high, values.second.high);
      store(row + 2 * i + Pack::kSize, {c, d}, 2 * count - Pack::kSize);
    }
  }
};

template <typename Function>
void dispatch_layout(const Tensor& input, bool interleave, Function&& function) {
  const int64_t pairs = input.size(3) / 2;
  dispatch(input, [&]<typename T>() {
    interleave ? function.template operator()<T>(Neighbours{pairs})
               : function.template operator()<T>(Halves{pairs});
  });
}

Pairs turn(const Pairs& x, const Pairs& cos, const Pairs& sin) {
  return {x.first * cos.first - x.second * sin.first, x.second * cos.second + x.first * sin.second};
}

// The transpose of `turn`, which is its gradient.
Pairs turn_back(const Pairs& x, const Pairs& cos, const Pairs& sin) {
  return {x.first * cos.first + x.second * sin.second, x.second * cos.second - x.first * sin.first};
}

Tensor rotary(const Tensor& input, const Tensor& r1, const Tensor& r2, bool interleave, bool back) {
  Tensor output = input.new_empty(input.sizes());
  const int64_t width = input.size(3);
  const Index sizes = leading_sizes(input);
  dispatch_layout(input, interleave, [&]<typename T>(auto layout) {
    const Rows<T> xs(input), cosines(r1), sines(r2), ys(output);
    parallel_rows(input.numel() / width, width, [=](int64_t begin, int64_t end) {
      for (RowCursor row(sizes, begin); begin < end; ++begin, ++row) {
        const T *x = xs[*row], *cos = cosines[*row], *sin = sines[*row];
        T* y = ys[*row];
        for_packs(0, layout.pairs, [=](int64_t i, auto n) {
          const Pairs values = layout.read(x, i, n);
          const Pairs c = layout.read(cos, i, n), s = layout.read(sin, i, n);
          layout.write(y, i, back ? turn_back(values, c, s) : turn(values, c, s), n);
        });
      }
    });
  });
  return output;
}

Tensor as_rows(Tensor tensor) {
  while (tensor.dim() < 4) {
    tensor = tensor.unsqueeze(0);
  }
  return tensor.stride(-1) == 1 ? tensor : tensor.contiguous();
}

template <bool kBack>
Tensor rotary_mul(const Tensor& x, const Tensor& r1, const Tensor& r2, std::string mode) {
  return rotary(as_rows(x), as_rows(r1), as_rows(r2), mode == "interleave", kBack).view(x.sizes());
}

// Returns the gradients of the input and of the two tables, which have the same shape. A thread
// owns some rows of the tables and visits all that they were broadcast to, so no sums are shared.
std::tuple<Tensor, Tensor, Tensor> rotary_backward(
    const Tensor& grad,
    const Tensor& input,
    const Tensor& r1,
    const Tensor& r2,
    bool interleave) {
  Tensor grad_input = input.new_empty(input.sizes());
  Tensor grad_r1 = r1.new_zeros(r1.sizes(), r1.options().dtype(at::kFloat));
  Tensor grad_r2 = r1.new_zeros(r1.sizes(), r1.options().dtype(at::kFloat));
  const int64_t width = input.size(3);
  const int64_t uses = input.numel() / r1.numel();
  const Index table_sizes = leading_sizes(r1);
  const Index use_sizes = {
      input.size(0) / r1.size(0), input.size(1) / r1.size(1), input.size(2) / r1.size(2)};
  // Where table rows are neighbours in the input too, a block of them makes one long read.
  const int64_t block = table_sizes[2] > 1 ? 16 : 1;

  dispatch_layout(input, interleave, [&]<typename T>(auto layout) {
    const Rows<T> dys(grad), xs(input), cosines(r1), sines(r2), dxs(grad_input);
    const Rows<float> dcosines(grad_r1), dsines(grad_r2);
    const auto add = [=](float* sums, int64_t i, const Pack& first, const Pack& second, auto n) {
      const Pairs old = layout.read(sums, i, n);
      layout.write(sums, i, {old.first + first, old.second + second}, n);
    };
    const auto visit = [=](const Index& row) {
      const T *dy = dys[row], *x = xs[row], *cos = cosines[row], *sin = sines[row];
      T* dx = dxs[row];
      float *dcos = dcosines[row], *dsin = dsines[row];
      for_packs(0, layout.pairs, [=](int64_t i, auto n) {
        const Pairs g = layout.read(dy, i, n), values = layout.read(x, i, n);
        layout.write(dx, i, turn_back(g, layout.read(cos, i, n), layout.read(sin, i, n)), n);
        add(dcos, i, g.first * values.first, g.second * values.second, n);
        add(dsin, i, 0.f - g.first * values.second, g.second * values.first, n);
      });
    };
    parallel_rows(r1.numel() / width, uses * width, [=](int64_t begin, int64_t end) {
      for (; begin < end; begin += block) {
        const RowCursor first(table_sizes, begin);
        RowCursor use(use_sizes, 0);
        for (int64_t done = 0; done < uses; ++done, ++use) {
          RowCursor table = first;
          for (int64_t row = begin; row < std::min(begin + block, end); ++row, ++table) {
            visit({(*table)[0] + (*use)[0], (*table)[1] + (*use)[1], (*table)[2] + (*use)[2]});
          }
        }
      }
    });
  });
  return {grad_input, grad_r1.to(r1.scalar_type()), grad_r2.to(r1.scalar_type())};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("rotary_mul", &rotary_mul<false>);
  library.def("rotary_mul_back", &rotary_mul<true>);
  library.def("rotary_backward", &rotary_backward);
}

} // namespace npu::simd
