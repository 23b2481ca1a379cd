// What a decoding step does around its attention, short enough that Python would take longer.
// Shapes and dtypes have been checked. Indices are checked here, before anything is written.
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstring>
#include <numeric>

#include "simd.h"

namespace npu::simd {
namespace {

using Indices = c10::SmallVector<int64_t, 64>;

// An int32 or int64 tensor's values.
Indices values_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  if (dense.scalar_type() == at::kInt) {
    return {dense.const_data_ptr<int32_t>(), dense.const_data_ptr<int32_t>() + dense.numel()};
  }
  return {dense.const_data_ptr<int64_t>(), dense.const_data_ptr<int64_t>() + dense.numel()};
}

// `tokens` is [tokens, heads * size] or [tokens, heads, size], and its pairs are a head's halves.
template <typename Angle>
void turn(const Tensor& tokens, int64_t size, const Indices& positions, const Tensor& cos_sin) {
  const int64_t half = size / 2, heads = tokens.numel() / positions.size() / size;
  const int64_t token_stride = tokens.stride(0), head_stride = tokens.dim() == 3 ? tokens.stride(1) : size;
  const Angle* table = cos_sin.const_data_ptr<Angle>();
  dispatch(tokens, [&]<typename T>() {
    T* data = tokens.mutable_data_ptr<T>();
    parallel_rows(positions.size() * heads, size, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        T* head = data + row / heads * token_stride + row % heads * head_stride;
        const Angle* angles = table + positions[row / heads] * size;
        for_packs(0, half, [=](int64_t i, auto count) {
          const Pack cos = load(angles + i, count), sin = load(angles + half + i, count);
          const Pack a = load(head + i, count), b = load(head + half + i, count);
          store(head + i, a * cos - b * sin, count);
          store(head + half + i, b * cos + a * sin, count);
        });
      }
    });
  });
}

void rotary_embedding(
    const Tensor& positions, const Tensor& query, const Tensor& key, int64_t head_size,
    const Tensor& cos_sin) {
  const Indices rows = values_of(positions);
  for (const int64_t row : rows) {
    TORCH_CHECK(
        0 <= row && row < cos_sin.size(0),
        "_npu_rotary_embedding: positions must hold values in [0, ", cos_sin.size(0), ")");
  }
  dispatch(cos_sin, [&]<typename Angle>() {
    turn<Angle>(query, head_size, rows, cos_sin);
    turn<Angle>(key, head_size, rows, cos_sin);
  });
}

// [tokens, heads, size] into [blocks, block size, heads, size].
void write_slots(const Tensor& tokens, const Tensor& cache, const Indices& slots) {
  const int64_t item = tokens.element_size(), block_size = cache.size(1);
  const auto from = tokens.strides(), to = cache.strides();
  const auto* source = static_cast<const char*>(tokens.const_data_ptr());
  auto* target = static_cast<char*>(cache.mutable_data_ptr());
  for (size_t token = 0; token < slots.size(); ++token) {
    const int64_t place = slots[token] / block_size * to[0] + slots[token] % block_size * to[1];
    for (int64_t head = 0; slots[token] >= 0 && head < tokens.size(1); ++head) {
      std::memmove(
          target + (place + head * to[2]) * item, source + (token * from[0] + head * from[1]) * item,
          tokens.size(2) * item);
    }
  }
}

void reshape_and_cache(
    const Tensor& key, const Tensor& value, const Tensor& key_cache, const Tensor& value_cache,
    const Tensor& slot_indices) {
  const Indices slots = values_of(slot_indices);
  const int64_t capacity = key_cache.size(0) * key_cache.size(1);
  TORCH_CHECK(
      std::ranges::max(slots) < capacity,
      "_npu_reshape_and_cache: slot_indices must be below the cache's ", capacity, " slots");
  write_slots(key, key_cache, slots);
  write_slots(value, value_cache, slots);
}

void scatter_pa_kv_cache(
    const Tensor& key, const Tensor& value, const Tensor& key_cache, const Tensor& value_cache,
    const Tensor& slot_mapping) {
  const Indices slots = values_of(slot_mapping);
  const int64_t capacity = key_cache.size(0) * key_cache.size(1);
  TORCH_CHECK(
      -1 <= std::ranges::min(slots) && std::ranges::max(slots) < capacity,
      "npu_scatter_pa_kv_cache: slot_mapping must hold values in [-1, ", capacity, ")");
  write_slots(key, key_cache, slots);
  write_slots(value, value_cache, slots);
}

// Runs attention.cpp's kernel. `query` and `output` are [tokens, heads, size], and the caches
// [blocks, block size, heads, size]. The sequences' queries follow one another, and cover `query`.
void attend_pages(
    const char* name, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& block_table, at::IntArrayRef query_ends, at::IntArrayRef key_lengths, bool is_causal,
    double scale, const Tensor& output) {
  constexpr int64_t kFar = int64_t(1) << 40;
  const Tensor table = block_table.to(at::kLong).contiguous();
  const int64_t block_size = key.size(1), width = table.size(1);
  std::vector<int64_t> spans;
  for (size_t i = 0; i < key_lengths.size(); ++i) {
    const int64_t start = i ? query_ends[i - 1] : 0, queries = query_ends[i] - start, keys = key_lengths[i];
    TORCH_CHECK(keys >= 0, name, ": the sequence lengths ask for tokens [0, ", keys, ") of key");
    const int64_t blocks = keys / block_size + (keys % block_size > 0);
    TORCH_CHECK(
        blocks <= width, name, ": block_table must list ", blocks, " blocks of ", block_size,
        " tokens for each of ", key_lengths.size(), " sequences, but got shape ", table.sizes());
    for (const int64_t block : at::IntArrayRef(table.const_data_ptr<int64_t>() + i * width, blocks)) {
      TORCH_CHECK(
          0 <= block && block < key.size(0), name, ": block_table must hold values in [0, ",
          key.size(0), ")");
    }
    const int64_t high = is_causal ? keys - queries : kFar;
    spans.insert(spans.end(), {0, start, queries, 0, keys, -kFar, high, 0, 0, 0});
  }

  static const auto attention = c10::Dispatcher::singleton().findSchemaOrThrow("npu_cpu::attention", "");
  const Tensor unwanted = query.new_empty({1, query.size(0), query.size(1)}, at::kFloat);
  const c10::IValue none;
  torch::jit::Stack stack{
      query.unsqueeze(0), key, value, spans, scale, /*mask=*/none, /*bias=*/none, 1.0,
      /*keep_prob=*/1.0, 0, table, /*query_rope=*/none, /*key_rope=*/none, /*sink=*/none,
      output.unsqueeze(0), /*maximum=*/unwanted, /*total=*/unwanted};
  attention.callBoxed(stack);
}

void paged_attention(
    const Tensor& query, const Tensor& key_cache, const Tensor& value_cache, double scale,
    const Tensor& block_table, const Tensor& context_lens, const Tensor& out) {
  Indices ends(query.size(0));
  std::iota(ends.begin(), ends.end(), 1);
  attend_pages(
      "_npu_paged_attention", query, key_cache, value_cache, block_table, ends,
      values_of(context_lens), /*is_causal=*/false, scale, out);
}

std::tuple<Tensor, Tensor> infer_attention_out(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
    at::IntArrayRef query_ends, at::IntArrayRef key_lengths, const Tensor& block_table, double scale,
    const Tensor& output, const Tensor& lse) {
  const auto by_head = [&](const Tensor& cache) {
    return cache.view({cache.size(0), cache.size(1), -1, query.size(2)});
  };
  attend_pages(
      "npu_fused_infer_attention_score", query, by_head(key), by_head(value), block_table, query_ends,
      key_lengths, /*is_causal=*/mask.has_value(), scale, output.view(query.sizes()));
  return {output, lse};
}

std::tuple<Tensor, Tensor> infer_attention(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
    at::IntArrayRef query_ends, at::IntArrayRef key_lengths, const Tensor& block_table, double scale) {
  return infer_attention_out(
      query, key, value, mask, query_ends, key_lengths, block_table, scale,
      query.new_empty(query.sizes()), query.new_empty({0}, at::kFloat));
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("rotary_embedding", &rotary_embedding);
  library.def("reshape_and_cache", &reshape_and_cache);
  library.def("scatter_pa_kv_cache", &scatter_pa_kv_cache);
  library.def("paged_attention", &paged_attention);
  library.def("infer_attention", &infer_attention);
  library.def("infer_attention_out", &infer_attention_out);
}

} // namespace npu::simd
