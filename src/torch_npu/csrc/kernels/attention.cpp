// Flash attention, forward and backward, for the problem that _kernels/attention.py describes.
//
// A "lane" is one query of one head. The lanes that share a key head are worked on together, so
// grouped heads read each key once. Scores are kept as [key][lane]: softmax then needs no sums
// across a vector, and keys and values, which may lie in a paged cache, are never transposed.
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "matrix.h"

namespace npu::simd {
namespace {

using namespace tiles;

constexpr int64_t kPanel = 64; // lanes in one matrix product
constexpr int64_t kBlock = 96; // keys in one matrix product
constexpr int64_t kMostPanels = 4; // that share one conversion of a block of keys
constexpr int64_t kFewLanes = 8; // up to here, dot products beat a mostly empty panel
constexpr int64_t kAhead = 8; // keys to prefetch: the hardware cannot guess the next page
constexpr float kHidden = -std::numeric_limits<float>::infinity();

struct Span {
  int64_t batch, query_start, query_length, key_start, key_length;
  int64_t low, high, prefix, mask_row, mask_column;
};

// The decisions of _kernels/dropout.py.
struct Dropout {
  static constexpr uint64_t kOdd[] = {0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB};
  double keep_prob;
  uint64_t stream;
  int64_t threshold = std::nearbyint(keep_prob * 0x1p32) - 0x1p31;

  bool is_on() const { return keep_prob < 1; }
  bool keeps(uint64_t position) const {
    uint64_t bits = (position + stream) * kOdd[0];
    bits = (bits ^ bits >> 32) * kOdd[1];
    bits = (bits ^ bits >> 32) * kOdd[2];
    return static_cast<int64_t>(bits) >> 32 < threshold;
  }
};

template <typename T>
struct Problem {
  Rows<const T> query, key, value, query_rope, key_rope, bias;
  Rows<const uint8_t> mask;
  Rows<const int64_t> block_table;
  at::IntArrayRef fields;
  int64_t page_size, key_heads, group;
  float scale, bias_scale;
  Dropout dropout;
  std::vector<int64_t> first_draws = count_draws();

  int64_t span_count() const { return fields.size() * sizeof(int64_t) / sizeof(Span); }
  Span span(int64_t index) const {
    Span result;
    std::memcpy(&result, fields.data() + index * (sizeof(Span) / sizeof(int64_t)), sizeof(Span));
    return result;
  }
  int64_t depth() const { return query.size + query_rope.size; }
  std::vector<int64_t> count_draws() const {
    std::vector<int64_t> sums{0};
    for (int64_t index = 0; dropout.is_on() && index < span_count(); ++index) {
      const Span one = span(index);
      sums.push_back(sums.back() + key_heads * group * one.query_length * one.key_length);
    }
    return sums;
  }
};

// Some lanes of one sequence and key head, and which keys they see. One thread reuses it.
template <typename T>
struct Tile {
  const Problem<T>& problem;
  const int64_t depth = problem.depth(), value_size = problem.value.size;
  const int64_t key_stride = round_up(depth, kVec), value_stride = round_up(value_size, kVec);
  Buffer keys{kBlock * key_stride}, values{kBlock * value_stride}, row{key_stride + value_stride};
  Buffer kept{problem.dropout.is_on() ? kBlock * kPanel : 0};
  Span span{};
  int64_t sequence = 0, key_head = 0, lanes = 0;
  int64_t position[kMostPanels * kPanel] = {}, head[kMostPanels * kPanel] = {};
  int64_t page[kBlock + kAhead] = {}, slot[kBlock + kAhead] = {};

  void select(int64_t index, int64_t shared_head, int64_t first_lane, int64_t most) {
    span = problem.span(sequence = index), key_head = shared_head;
    lanes = std::min(most, span.query_length * problem.group - first_lane);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      position[lane] = (first_lane + lane) / problem.group;
      head[lane] = key_head * problem.group + (first_lane + lane) % problem.group;
    }
  }

  template <typename U>
  U* of_lane(const Rows<U>& rows, int64_t lane) const {
    return rows(span.batch, span.query_start + position[lane], head[lane]);
  }
  template <typename U>
  U* of_scores(const Rows<U>& rows, int64_t lane, int64_t key) const {
    return rows(sequence, head[lane], span.mask_row + position[lane]) + span.mask_column + key;
  }
  const T* of_key(const Rows<const T>& rows, int64_t located) const {
    return rows(page[located], slot[located], key_head);
  }

  void load_query(int64_t lane, float* to) const {
    convert(of_lane(problem.query, lane), to, problem.query.size);
    convert(of_lane(problem.query_rope, lane), to + problem.query.size, problem.query_rope.size);
    std::transform(to, to + depth, to, [&](float x) { return x * problem.scale; });
  }

  Range seen_by(Range some) const {
    const int64_t begin = span.prefix ? 0 : position[some.begin] + span.low;
    const int64_t end = std::max(position[some.end - 1] + span.high + 1, span.prefix);
    return Range{begin, end}.within({0, span.key_length});
  }

  // Finds a block's keys and a few more, of which those past the sequence repeat its last.
  void locate(Range block) {
    const bool paged = problem.block_table.data;
    int64_t key = block.begin, entry = (span.key_start + key) / problem.page_size;
    int64_t offset = (span.key_start + key) % problem.page_size;
    for (int64_t i = 0; i < block.size() + kAhead; ++i) {
      page[i] = paged ? *problem.block_table(sequence, entry) : span.batch, slot[i] = offset;
      if (++key < span.key_length && ++offset == problem.page_size) {
        offset = 0, ++entry;
      }
    }
  }

  void load_block(Range block) {
    locate(block);
    for (int64_t i = 0; i < block.size(); ++i) {
      float* key = keys + i * key_stride;
      convert(of_key(problem.key, i), key, problem.key.size);
      convert(of_key(problem.key_rope, i), key + problem.key.size, problem.key_rope.size);
      convert(of_key(problem.value, i), values + i * value_stride, value_size);
    }
  }

  bool mask_hides_all(Range some, Range block) const {
    bool all = problem.mask.data;
    for (int64_t lane = some.end - 1; all && lane >= some.begin; --lane) {
      all = !std::memchr(of_scores(problem.mask, lane, block.begin), 0, block.size());
    }
    return all;
  }

  // Applies the bias, the mask and the band to [key][lane] scores.
  void adjust(Matrix scores, Range some, Range block) const {
    static constexpr uint8_t kZeros[kBlock] = {};
    for (int64_t lane = some.begin; lane < some.end; ++lane) {
      const Matrix column = scores.from(0, lane - some.begin);
      if (problem.bias.data) {
        const T* bias = of_scores(problem.bias, lane, block.begin);
        for (int64_t i = 0; i < block.size(); ++i) {
          column(i, 0) += problem.bias_scale * static_cast<float>(bias[i]);
        }
      }
      const uint8_t* mask = problem.mask.data ? of_scores(problem.mask, lane, block.begin) : kZeros;
      if (mask != kZeros && std::memcmp(mask, kZeros, block.size())) {
        for (int64_t i = 0; i < block.size(); ++i) {
          column(i, 0) = mask[i] ? kHidden : column(i, 0);
        }
      }
      const Range before{span.prefix, position[lane] + span.low};
      const Range after{std::max(position[lane] + span.high + 1, span.prefix), block.end};
      for (const Range hidden : {before.within(block), after.within(block)}) {
        for (int64_t key = hidden.begin; key < hidden.end; ++key) {
          column(key - block.begin, 0) = kHidden;
        }
      }
    }
  }

  // Works out dropout's [key][lane] factors, for `drop`.
  void draw(Range some, Range block) {
    uint64_t first[kPanel] = {};
    for (int64_t lane = some.begin; lane < some.end; ++lane) {
      first[lane - some.begin] = problem.first_draws[sequence] + block.begin +
          (head[lane] * span.query_length + position[lane]) * span.key_length;
    }
    const Dropout dropout = problem.dropout;
    const float factor = 1 / dropout.keep_prob;
    for (int64_t key = 0; key < block.size(); ++key) {
      float* factors = kept + key * kPanel;
#pragma omp simd
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        factors[lane] = dropout.keeps(first[lane] + key) ? factor : 0;
      }
    }
  }

  void drop(float* scores, Range block) {
    at::vec::map2([](Vec a, Vec b) { return a * b; }, scores, scores, +kept, block.size() * kPanel);
  }

  // Calls body(lanes, keys, K, V) for each panel and block that see each other, with their
  // [key][lane] scores in `scores`. `queries` holds each panel as [depth][kPanel].
  template <typename Body>
  void for_scores(float* queries, Matrix scores, Body body) {
    const Range seen = seen_by({0, lanes});
    for (int64_t first = seen.begin; first < seen.end; first += kBlock) {
      const Range block = seen.within({first, first + kBlock});
      bool loaded = false;
      for (int64_t lane = 0; lane < lanes; lane += kPanel) {
        const Range some{lane, std::min(lane + kPanel, lanes)}, part = seen_by(some).within(block);
        if (part.size() <= 0 || mask_hides_all(some, part)) {
          continue;
        }
        if (!std::exchange(loaded, true)) {
          load_block(block);
        }
        const Matrix key = Matrix{keys, key_stride}.from(part.begin - first, 0);
        const Matrix panel{queries + lane * depth, kPanel};
        multiply(key, panel, scores, part.size(), round_up(some.size(), kVec), depth, false);
        adjust(scores, some, part);
        body(some, part, key, Matrix{values, value_stride}.from(part.begin - first, 0));
      }
    }
  }
};

// One lane's `size` floats, in a buffer that holds each panel as [size][kPanel].
Matrix in_panels(float* panels, int64_t size, int64_t lane) {
  return {panels + lane / kPanel * kPanel * size + lane % kPanel, kPanel};
}

template <typename T>
struct Forward {
  Tile<T> tile;
  const int64_t most_lanes;
  const Rows<const float> sink;
  const Rows<T> output;
  const Rows<float> maxima, totals;
  Buffer queries{most_lanes * tile.key_stride}, mixed{most_lanes * tile.value_stride};
  Buffer scores{kBlock * kPanel}, maximum{most_lanes}, total{most_lanes};

  void run() {
    const bool few = tile.lanes <= kFewLanes && !tile.problem.dropout.is_on();
    const int64_t padded = round_up(tile.lanes, few ? 1 : kPanel);
    std::fill_n(+mixed, padded * tile.value_stride, 0.f);
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      maximum[lane] = std::numeric_limits<float>::lowest(), total[lane] = 0;
      if (sink.data && *sink(tile.head[lane]) != kHidden) {
        maximum[lane] = *sink(tile.head[lane]), total[lane] = 1;
      }
    }
    few ? by_dot_products() : by_panels();
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      const float sum = total[lane];
      const Matrix sums = few ? Matrix{mixed + lane * tile.value_stride, 1}
                              : in_panels(mixed, tile.value_size, lane);
      copy_column(sums, {tile.row, 1}, tile.value_size, sum == 0 ? 0 : 1 / sum);
      convert(+tile.row, tile.of_lane(output, lane), tile.value_size);
      *tile.of_lane(maxima, lane) = maximum[lane], *tile.of_lane(totals, lane) = sum;
    }
  }

  void by_panels() {
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      tile.load_query(lane, tile.row);
      copy_column({tile.row, 1}, in_panels(queries, tile.depth, lane), tile.depth);
    }
    const Matrix weights{scores, kPanel};
    tile.for_scores(queries, weights, [&](Range some, Range block, Matrix, Matrix value) {
      const Matrix sums = in_panels(mixed, tile.value_size, some.begin);
      for (int64_t lane = 0; lane < some.size(); lane += kVec) {
        update_softmax(some.begin + lane, scores + lane, block.size(), sums.data + lane);
      }
      if (tile.problem.dropout.is_on()) {
        tile.draw(some, block), tile.drop(scores, block);
      }
      const int64_t width = round_up(some.size(), kVec);
      multiply(value.transposed(), weights, sums, tile.value_size, width, block.size(), true);
    });
  }

  // Turns one vector of lanes' scores into weights, and rescales what they have summed so far.
  [[gnu::flatten]] void update_softmax(int64_t lane, float* weights, int64_t keys, float* sums) {
    const Vec before = Vec::loadu(maximum + lane);
    Vec largest = before, sum(0.f), nans(0.f);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec score = Vec::loadu(weights + key * kPanel);
      largest = at::vec::clamp_min(score, largest), nans = nans | (score != score);
    }
    largest = at::vec::maximum(before, largest | nans); // a true comparison's bits are a NaN's
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = exp(Vec::loadu(weights + key * kPanel) - largest);
      weight.store(weights + key * kPanel), sum = sum + weight;
    }
    const Vec decay = exp(before - largest);
    largest.store(maximum + lane);
    at::vec::fmadd(Vec::loadu(total + lane), decay, sum).store(total + lane);
    for (int64_t i = 0, size = tile.value_size; i < size; ++i) {
      (Vec::loadu(sums + i * kPanel) * decay).store(sums + i * kPanel);
    }
  }

  // Decoding. Here scores are [lane][key], and keys go straight from the cache to the registers.
  void by_dot_products() {
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      tile.load_query(lane, queries + lane * tile.key_stride);
    }
    const Range all{0, tile.lanes}, seen = tile.seen_by(all);
    const Matrix weights{scores, kBlock}, sums{mixed, tile.value_stride};
    for (int64_t first = seen.begin; first < seen.end; first += kBlock) {
      const Range block = seen.within({first, first + kBlock});
      tile.locate(block);
      int64_t lane = 0;
      dot_products<4>(lane, block.size()), dot_products<3>(lane, block.size());
      dot_products<2>(lane, block.size()), dot_products<1>(lane, block.size());
      tile.adjust(weights.transposed(), all, block);
      for (lane = 0; lane < tile.lanes; ++lane) {
        update_softmax_of_lane(lane, &weights(lane, 0), block.size(), &sums(lane, 0));
      }
      const Matrix value{tile.values, tile.value_stride};
      multiply(weights, value, sums, tile.lanes, tile.value_stride, block.size(), true);
    }
  }

  // Takes lanes kLanes at a time. The first pass also converts the values, to overlap their reads.
  template <int kLanes>
  [[gnu::flatten]] void dot_products(int64_t& lane, int64_t keys) {
    const Problem<T>& problem = tile.problem;
    for (const int64_t stride = tile.key_stride; lane + kLanes <= tile.lanes; lane += kLanes) {
      for (int64_t key = 0; key < keys; ++key) {
        if (lane == 0) {
          prefetch(tile.of_key(problem.key, key + kAhead), problem.key.size);
          prefetch(tile.of_key(problem.value, key + kAhead), tile.value_size);
          float* converted = tile.values + key * tile.value_stride;
          convert(tile.of_key(problem.value, key), converted, tile.value_size);
        }
        Pack sums[kLanes];
        const auto add = [&](const Rows<const T>& rows, const float* query) {
          const T* data = tile.of_key(rows, key);
          for_packs(0, rows.size, [&](int64_t i, auto count) {
            const Pack channels = pad(load(data + i, count), count);
#pragma GCC unroll 4
            for (int l = 0; l < kLanes; ++l) {
              sums[l] = fmadd(channels, pad(load(query + l * stride + i, count), count), sums[l]);
            }
          });
        };
        add(problem.key, queries + lane * stride);
        add(problem.key_rope, queries + lane * stride + problem.key.size);
#pragma GCC unroll 4
        for (int l = 0; l < kLanes; ++l) {
          scores[(lane + l) * kBlock + key] = sum(sums[l]);
        }
      }
    }
  }

  void update_softmax_of_lane(int64_t lane, float* weights, int64_t keys, float* sums) {
    const auto larger = [](const Vec& a, const Vec& b) { return at::vec::maximum(a, b); };
    const float here = at::vec::reduce_all<float>(larger, weights, keys), before = maximum[lane];
    const float largest = maximum[lane] = here <= before || std::isnan(before) ? before : here;
    const float decay = std::exp(before - largest);
    total[lane] = total[lane] * decay + sum_packs(keys, [=](int64_t i, auto count) {
      const Pack weight = exp(load(weights + i, count) - largest);
      store(weights + i, weight, count);
      return weight;
    });
    at::vec::map([=](Vec x) { return x * Vec(decay); }, sums, sums, tile.value_stride);
  }
};

template <typename T>
struct Backward {
  Tile<T> tile;
  const int64_t most_lanes;
  const Rows<const T> output, grad;
  const Rows<const float> maxima, totals;
  const Rows<T> dquery;
  const Rows<float> dbias;
  // Queries and gradients are needed both as rows and as panels.
  Buffer query_rows{most_lanes * tile.key_stride}, queries{most_lanes * tile.depth};
  Buffer grad_rows{most_lanes * tile.value_stride}, grads{most_lanes * tile.value_size};
  Buffer dqueries{most_lanes * tile.depth}, weights{kBlock * kPanel}, dscores{kBlock * kPanel};
  Buffer maximum{most_lanes}, inverse_total{most_lanes}, along_output{most_lanes};

  // `dkey` and `dvalue` are this sequence's and head's, and are added to.
  void run(Matrix dkey, Matrix dvalue) {
    const int64_t depth = tile.depth, size = tile.value_size;
    const Matrix query{query_rows, tile.key_stride}, dmixed{grad_rows, tile.value_stride};
    std::fill_n(+dqueries, round_up(tile.lanes, kPanel) * depth, 0.f);
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      load_lane(lane, &query(lane, 0), &dmixed(lane, 0));
    }
    const Matrix p{weights, kPanel}, ds{dscores, kPanel};
    tile.for_scores(queries, p, [&](Range some, Range block, Matrix key, Matrix value) {
      const int64_t lane = some.begin, width = round_up(some.size(), kVec), keys = block.size();
      multiply(value, in_panels(grads, size, lane), ds, keys, width, size, false);
      if (tile.problem.dropout.is_on()) {
        tile.draw(some, block), tile.drop(dscores, block);
      }
      for (int64_t i = 0; i < width; i += kVec) {
        differentiate_softmax(lane + i, weights + i, dscores + i, keys);
      }
      if (tile.problem.dropout.is_on()) {
        tile.drop(weights, block);
      }
      for (int64_t i = 0; dbias.data && i < some.size(); ++i) {
        float* sums = tile.of_scores(dbias, lane + i, block.begin);
        for (int64_t j = 0; j < keys; ++j) {
          sums[j] += tile.problem.bias_scale * ds(j, i);
        }
      }
      const Matrix dk = dkey.from(block.begin, 0), dv = dvalue.from(block.begin, 0);
      multiply(p, dmixed.from(lane, 0), dv, keys, tile.value_stride, some.size(), true);
      multiply(ds, query.from(lane, 0), dk, keys, tile.key_stride, some.size(), true);
      multiply(key.transposed(), ds, in_panels(dqueries, depth, lane), depth, width, keys, true);
    });
    for (int64_t lane = 0; lane < tile.lanes; ++lane) {
      copy_column(in_panels(dqueries, depth, lane), {tile.row, 1}, depth, tile.problem.scale);
      convert(+tile.row, tile.of_lane(dquery, lane), depth);
    }
  }

  void load_lane(int64_t lane, float* query, float* dmixed) {
    tile.load_query(lane, query);
    convert(tile.of_lane(grad, lane), dmixed, tile.value_size);
    copy_column({query, 1}, in_panels(queries, tile.depth, lane), tile.depth);
    copy_column({dmixed, 1}, in_panels(grads, tile.value_size, lane), tile.value_size);
    const T* mixed = tile.of_lane(output, lane);
    along_output[lane] = sum_packs(tile.value_size, [=](int64_t i, auto count) {
      return load(mixed + i, count) * load(dmixed + i, count);
    });
    const float total = *tile.of_lane(totals, lane);
    maximum[lane] = *tile.of_lane(maxima, lane), inverse_total[lane] = total == 0 ? 0 : 1 / total;
  }

  [[gnu::flatten]] void differentiate_softmax(int64_t lane, float* p, float* ds, int64_t keys) {
    const Vec largest = Vec::loadu(maximum + lane), factor = Vec::loadu(inverse_total + lane);
    const Vec along = Vec::loadu(along_output + lane);
    for (int64_t i = 0; i < keys * kPanel; i += kPanel) {
      const Vec weight = exp(Vec::loadu(p + i) - largest) * factor;
      weight.store(p + i), (weight * (Vec::loadu(ds + i) - along)).store(ds + i);
    }
  }
};

// Large tiles convert keys less often, but there must be enough of them for every thread.
template <typename T>
int64_t lanes_in_a_tile(const Problem<T>& problem) {
  int64_t longest = 0, all = 0;
  for (int64_t index = 0; index < problem.span_count(); ++index) {
    const int64_t lanes = problem.span(index).query_length * problem.group;
    longest = std::max(longest, lanes), all += lanes * problem.key_heads;
  }
  const int64_t share = std::min(longest, all / (2 * at::get_num_threads()));
  return std::clamp(round_up(share, kPanel), kPanel, kMostPanels * kPanel);
}

void attention(
    const Tensor& query, const Tensor& key, const Tensor& value, at::IntArrayRef spans,
    double scale, const Optional& mask, const Optional& bias, double bias_scale, double keep_prob,
    int64_t stream, const Optional& block_table, const Optional& query_rope,
    const Optional& key_rope, const Optional& sink, const Tensor& output, const Tensor& maximum,
    const Tensor& total) {
  dispatch(query, [&]<typename T>() {
    const Problem<T> problem{
        {query}, {key}, {value}, query_rope, key_rope, bias, mask, block_table, spans, key.size(1),
        key.size(2), query.size(2) / key.size(2), float(scale), float(bias_scale),
        {keep_prob, uint64_t(stream)}};
    const int64_t step = lanes_in_a_tile(problem);
    std::vector<std::array<int64_t, 3>> tasks;
    for (int64_t index = 0; index < problem.span_count(); ++index) {
      const int64_t lanes = problem.span(index).query_length * problem.group;
      for (int64_t head = 0; head < problem.key_heads; ++head) {
        // Last tiles first: in causal attention they take longest.
        for (int64_t lane = round_up(lanes, step) - step; lane >= 0; lane -= step) {
          tasks.push_back({index, head, lane});
        }
      }
    }
    const auto make = [&] {
      return Forward<T>{{problem}, step, sink, {output}, {maximum}, {total}};
    };
    for_tasks(tasks.size(), make, [&](Forward<T>& worker, int64_t task) {
      worker.tile.select(tasks[task][0], tasks[task][1], tasks[task][2], step);
      worker.run();
    });
  });
}

// `dkey` and `dvalue` are float zeros, [parts, batch, keys, heads, size rounded up to vectors].
// Each part is the sum over some of the queries, so that threads never add to the same memory.
// `dbias` is float zeros too, and goes with one part only.
void attention_backward(
    const Tensor& query, const Tensor& key, const Tensor& value, at::IntArrayRef spans,
    double scale, const Optional& mask, const Optional& bias, double bias_scale, double keep_prob,
    int64_t stream, const Tensor& output, const Tensor& maximum, const Tensor& total,
    const Tensor& grad, const Tensor& dquery, const Tensor& dkey, const Tensor& dvalue,
    const Optional& dbias) {
  dispatch(query, [&]<typename T>() {
    const Optional none;
    const Problem<T> problem{
        {query}, {key}, {value}, none, none, bias, mask, none, spans, key.size(1),
        key.size(2), query.size(2) / key.size(2), float(scale), float(bias_scale),
        {keep_prob, uint64_t(stream)}};
    const int64_t step = lanes_in_a_tile(problem), parts = dkey.size(0), heads = problem.key_heads;
    const auto make = [&] {
      return Backward<T>{{problem}, step, {output}, {grad}, {maximum}, {total}, {dquery}, dbias};
    };
    const auto run = [&](Backward<T>& worker, int64_t index, int64_t head, int64_t part) {
      const Span span = problem.span(index);
      const auto keys_of = [&](const Tensor& sums) {
        const auto s = sums.strides();
        const int64_t start = part * s[0] + span.batch * s[1] + span.key_start * s[2] + head * s[3];
        return Matrix{static_cast<float*>(sums.mutable_data_ptr()) + start, s[2]};
      };
      const int64_t lanes = span.query_length * problem.group;
      for (int64_t lane = part * step; lane < lanes; lane += parts * step) {
        worker.tile.select(index, head, lane, step);
        worker.run(keys_of(dkey), keys_of(dvalue));
      }
    };
    // Sequences or heads that share a bias are one task, since they add to the same gradient.
    const int64_t span_tasks = dbias && dbias->size(0) == 1 ? 1 : problem.span_count();
    const int64_t head_tasks = dbias && dbias->size(1) == 1 ? 1 : heads;
    for_tasks(span_tasks * head_tasks * parts, make, [&](Backward<T>& worker, int64_t task) {
      const int64_t first_head = task / parts % head_tasks, first_span = task / parts / head_tasks;
      for (int64_t index = first_span; index < problem.span_count(); index += span_tasks) {
        for (int64_t head = first_head; head < heads; head += head_tasks) {
          run(worker, index, head, task % parts);
        }
      }
    });
  });
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("attention", &attention);
  library.def("attention_backward", &attention_backward);
}

} // namespace npu::simd
