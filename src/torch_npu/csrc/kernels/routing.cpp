// Moving tokens to their experts and back. All tensors are contiguous, and indices are int32 and
// not negative. `rows[token * k + j]` is the row of a token's j-th choice; a choice whose row lies
// past the end was dropped.
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "simd.h"

namespace npu::simd {
namespace {

// The row of each choice, when they are sorted by expert: a counting sort.
Tensor rows_by_expert(const Tensor& experts, int64_t expert_count) {
  Tensor rows = experts.new_empty(experts.sizes());
  const int32_t* expert_of = experts.const_data_ptr<int32_t>();
  const int32_t* end = expert_of + experts.numel();
  std::vector<int32_t> next_row(expert_count);
  std::for_each(expert_of, end, [&](int32_t expert) { ++next_row[expert]; });
  std::exclusive_scan(next_row.begin(), next_row.end(), next_row.begin(), 0);
  std::transform(expert_of, end, rows.mutable_data_ptr<int32_t>(), [&](int32_t expert) {
    return next_row[expert]++;
  });
  return rows;
}

// Reading each token once and writing its k rows beats gathering, which reads it k times.
Tensor scatter_tokens(const Tensor& tokens, const Tensor& rows, int64_t row_count) {
  const int64_t k = rows.size(1), bytes = tokens.size(1) * tokens.element_size();
  Tensor output = tokens.new_empty({row_count, tokens.size(1)});
  const auto* source = static_cast<const char*>(tokens.const_data_ptr());
  auto* target = static_cast<char*>(output.mutable_data_ptr());
  const int32_t* row_of = rows.const_data_ptr<int32_t>();
  parallel_rows(rows.numel(), tokens.size(1), [=](int64_t begin, int64_t end) {
    for (int64_t slot = begin; slot < end; ++slot) {
      if (row_of[slot] < row_count) {
        std::memcpy(target + row_of[slot] * bytes, source + slot / k * bytes, bytes);
      }
    }
  });
  return output;
}

float weight_of(const float* weights, int64_t slot) {
  return weights ? weights[slot] : 1.f;
}

const float* data_or_null(const std::optional<Tensor>& weights) {
  return weights ? weights->const_data_ptr<float>() : nullptr;
}

template <typename T>
struct Term {
  const T* row;
  const T* next; // the next token's row, which can be anywhere, so the hardware cannot foresee it
  float weight;
};

// Two packs at a time: one pack's sum would wait for each multiply-add before the next.
template <typename T>
[[gnu::flatten]] void add_terms(c10::ArrayRef<Term<T>> terms, T* y, int64_t begin, int64_t end) {
  for (; begin + 2 * Pack::kSize <= end; begin += 2 * Pack::kSize) {
    Pack first, second;
    for (const auto& [row, next, weight] : terms) {
      prefetch(next + begin);
      prefetch(next + begin + Pack::kSize);
      first = fmadd(load(row + begin, Whole{}), weight, first);
      second = fmadd(load(row + begin + Pack::kSize, Whole{}), weight, second);
    }
    store(y + begin, first, Whole{});
    store(y + begin + Pack::kSize, second, Whole{});
  }
  for_packs(begin, end, [=](int64_t i, auto count) {
    Pack total;
    for (const Term<T>& term : terms) {
      total = fmadd(load(term.row + i, count), term.weight, total);
    }
    store(y + i, total, count);
  });
}

Tensor combine_rows(
    const Tensor& values,
    const Tensor& rows,
    const std::optional<Tensor>& weights) {
  const int64_t k = rows.size(1), row_count = values.size(0), width = values.size(1);
  Tensor output = values.new_empty({rows.size(0), width});
  const int32_t* row_of = rows.const_data_ptr<int32_t>();
  const float* w = data_or_null(weights);
  dispatch(values, [&]<typename T>() {
    const T* x = values.const_data_ptr<T>();
    T* y = output.mutable_data_ptr<T>();
    const int64_t tokens = rows.size(0);
    parallel_segments(tokens, width, [=](int64_t token, int64_t begin, int64_t end) {
      c10::SmallVector<Term<T>, 16> terms;
      const int64_t ahead = token + 1 < tokens ? k : 0;
      for (int64_t slot = token * k; slot < (token + 1) * k; ++slot) {
        if (row_of[slot] < row_count) {
          const T* next = x + row_of[slot + ahead] * width;
          terms.push_back({x + row_of[slot] * width, next, weight_of(w, slot)});
        }
      }
      add_terms<T>(terms, y + token * width, begin, end);
    });
  });
  return output;
}

// The whole of npu_moe_token_unpermute, whose tensors and indices may be anything.
Tensor unpermute(const Tensor& values, const Tensor& indices, const std::optional<Tensor>& probs) {
  const int64_t end = std::max(indices.numel(), values.size(0));
  const Tensor wide = indices.to(at::kLong).contiguous();
  const auto [least, most] = std::ranges::minmax(at::IntArrayRef(wide.const_data_ptr<int64_t>(), wide.numel()));
  TORCH_CHECK(
      0 <= least && most < end,
      "npu_moe_token_unpermute: sorted_indices must hold values in [0, ", end, ")");
  const Tensor rows = indices.to(at::kInt).contiguous().view({(probs ? *probs : indices).size(0), -1});
  return combine_rows(values.contiguous(), rows, probs ? std::optional(floats(*probs)) : probs);
}

// The slots that read each row, as linked lists. A permutation has one for each row, but callers
// also point dropped slots at a row that is in use, and give them no weight.
struct Readers {
  std::vector<int64_t> first, next;

  Readers(const int32_t* row_of, int64_t slots, int64_t row_count)
      : first(row_count, -1), next(slots, -1) {
    for (int64_t slot = slots - 1; slot >= 0; --slot) {
      if (row_of[slot] < row_count) {
        next[slot] = std::exchange(first[row_of[slot]], slot);
      }
    }
  }
};

std::tuple<Tensor, Tensor> combine_rows_backward(
    const Tensor& grad,
    const Tensor& values,
    const Tensor& rows,
    const std::optional<Tensor>& weights) {
  const int64_t k = rows.size(1), row_count = values.size(0), width = values.size(1);
  Tensor grad_values = values.new_empty(values.sizes());
  Tensor grad_weights = values.new_zeros(rows.sizes(), at::kFloat);
  const int32_t* row_of = rows.const_data_ptr<int32_t>();
  const Readers readers(row_of, rows.numel(), row_count);
  const float* w = data_or_null(weights);
  float* dw = grad_weights.mutable_data_ptr<float>();
  dispatch(values, [&]<typename T>() {
    const T* dy = grad.const_data_ptr<T>();
    const T* x = values.const_data_ptr<T>();
    T* dx = grad_values.mutable_data_ptr<T>();
    // In order of slot, so that a token's gradient stays in the cache for all its rows.
    parallel_rows(rows.numel(), width, [&](int64_t begin, int64_t end) {
      for (int64_t slot = begin; slot < end; ++slot) {
        const int64_t row = row_of[slot];
        if (row >= row_count) {
          continue;
        }
        const T* upstream = dy + slot / k * width;
        const float weight = weight_of(w, slot);
        if (w) {
          dw[slot] = sum_packs(width, [=](int64_t i, auto count) {
            return load(upstream + i, count) * load(x + row * width + i, count);
          });
        }
        if (readers.first[row] == slot) {
          const int64_t* next = readers.next.data();
          for_packs(0, width, [=](int64_t i, auto count) {
            Pack total = load(upstream + i, count) * weight;
            for (int64_t other = next[slot]; other >= 0; other = next[other]) {
              total = fmadd(load(dy + other / k * width + i, count), weight_of(w, other), total);
            }
            store(dx + row * width + i, total, count);
          });
        }
      }
    });
    for (int64_t row = 0; row < row_count; ++row) {
      if (readers.first[row] < 0) {
        std::fill_n(dx + row * width, width, T(0));
      }
    }
  });
  return {grad_values, grad_weights};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("rows_by_expert", &rows_by_expert);
  library.def("scatter_tokens", &scatter_tokens);
  library.def("combine_rows", &combine_rows);
  library.def("unpermute", &unpermute);
  library.def("combine_rows_backward", &combine_rows_backward);
}

} // namespace npu::simd
