// An exact int8 product with its scales and bias applied in the same pass, for x86.
//
// at::vec has no widening multiply-add, so this file alone uses intrinsics. The weight is read in
// whichever order it is stored, and never copied whole: a model passes the same one many times.
#include "simd.h"

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)

#include <c10/core/CPUAllocator.h>
#include <immintrin.h>

#include <cstring>

#define NPU_UNROLL _Pragma("GCC unroll 16")

namespace npu::simd {
namespace {

// An instruction set. Each 32-bit lane of a vector holds kDepth neighbours along K, and
// `multiply_add` adds their products to the lane's sum.
struct Avx2 {
  using Vector = __m256i;
  using Activation = int16_t;
  static constexpr int kDepth = 2, kLanes = 8, kShift = 0;
  // A tile of sums and its operands fill the registers.
  static constexpr int kPanelRows = 5, kDotRows = 2;

  static Vector broadcast(int32_t lane) {
    return _mm256_set1_epi32(lane);
  }
  static Vector load_weights(const int8_t* weights) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(weights)));
  }
  static void multiply_add(Vector& sums, Vector activations, Vector weights) {
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(activations, weights));
  }
  // Turns kDepth rows of weights into vectors whose lanes each belong to one column.
  static void interleave(const Vector* rows, Vector* columns) {
    const Vector a = _mm256_permute4x64_epi64(rows[0], 0xD8);
    const Vector b = _mm256_permute4x64_epi64(rows[1], 0xD8);
    columns[0] = _mm256_unpacklo_epi16(a, b);
    columns[1] = _mm256_unpackhi_epi16(a, b);
  }
  // The lanes of a and b in turn.
  static void zip(Vector a, Vector b, Vector* zipped) {
    const Vector low = _mm256_unpacklo_epi32(a, b), high = _mm256_unpackhi_epi32(a, b);
    zipped[0] = _mm256_permute2x128_si256(low, high, 0x20);
    zipped[1] = _mm256_permute2x128_si256(low, high, 0x31);
  }
  // The total of each of four vectors.
  static __m128i totals(Vector a, Vector b, Vector c, Vector d) {
    const Vector halves = _mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d));
    return _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  }
};

#ifdef CPU_CAPABILITY_AVX512
// VNNI multiplies unsigned bytes by signed ones, so activations are shifted up by 128.
struct Vnni {
  using Vector = __m512i;
  using Activation = uint8_t;
  static constexpr int kDepth = 4, kLanes = 16, kShift = 128;
  static constexpr int kPanelRows = 6, kDotRows = 6;

  static Vector broadcast(int32_t lane) {
    return _mm512_set1_epi32(lane);
  }
  static Vector load_weights(const int8_t* weights) {
    return _mm512_loadu_si512(weights);
  }
  // Assembly needs no compiler flag, so the same library loads on a CPU without VNNI.
  static void multiply_add(Vector& sums, Vector activations, Vector weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(activations), "v"(weights));
  }
  static void interleave(const Vector* rows, Vector* columns) {
    // The unpacking works within 128-bit quarters, which this order makes up for.
    const Vector order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const auto row = [&](int index) { return _mm512_permutexvar_epi32(order, rows[index]); };
    const Vector a = row(0), b = row(1), c = row(2), d = row(3);
    const Vector ab_low = _mm512_unpacklo_epi8(a, b), ab_high = _mm512_unpackhi_epi8(a, b);
    const Vector cd_low = _mm512_unpacklo_epi8(c, d), cd_high = _mm512_unpackhi_epi8(c, d);
    columns[0] = _mm512_unpacklo_epi16(ab_low, cd_low);
    columns[1] = _mm512_unpackhi_epi16(ab_low, cd_low);
    columns[2] = _mm512_unpacklo_epi16(ab_high, cd_high);
    columns[3] = _mm512_unpackhi_epi16(ab_high, cd_high);
  }
  static void zip(Vector a, Vector b, Vector* zipped) {
    const Vector low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    zipped[0] = _mm512_permutex2var_epi32(a, low, b);
    zipped[1] = _mm512_permutex2var_epi32(a, _mm512_add_epi32(low, broadcast(8)), b);
  }
  static __m128i totals(Vector a, Vector b, Vector c, Vector d) {
    const Vector ab = _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    const Vector cd = _mm512_add_epi32(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
    const Vector all =
        _mm512_add_epi32(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
    const __m256i half =
        _mm256_add_epi32(_mm512_castsi512_si256(all), _mm512_extracti64x4_epi64(all, 1));
    return _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
  }
};
#endif

// A band of activations and its sums with one block of columns stay in a core's L2 cache.
constexpr int64_t kBandRows = 256, kBlockSums = 65536;
// Up to this many rows, rearranging a weight that is contiguous along K costs more than it saves.
constexpr int64_t kDotRowsAtMost = 96;
// How far ahead to fetch the weight: rows when packing panels, and bytes in a dot product.
constexpr int64_t kRowsAhead = 32, kBytesAhead = 512;

int64_t round_up(int64_t value, int64_t step) {
  return (value + step - 1) / step * step;
}

// A matrix with contiguous rows.
template <typename T>
struct Matrix {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const {
    return data + row * stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * stride + column, stride};
  }
};

// Uninitialised memory that is aligned for any vector.
template <typename T>
struct Scratch : Matrix<T> {
  c10::DataPtr owner;

  Scratch(int64_t rows, int64_t stride)
      : owner(c10::GetCPUAllocator()->allocate(rows * stride * sizeof(T))) {
    this->data = static_cast<T*>(owner.get());
    this->stride = stride;
  }
};

// Calls body.operator()<Rows>(first_row) for tiles of kMost rows, then for what is left.
template <int kMost, typename Body>
void for_tiles(int64_t first, int64_t end, const Body& body) {
  for (; first + kMost <= end; first += kMost) {
    body.template operator()<kMost>(first);
  }
  if constexpr (kMost > 1) {
    for_tiles<kMost - 1>(first, end, body);
  }
}

// The sums of some rows of activations with blocks of the weight's columns.
template <typename Isa>
class Product {
  using Vector = typename Isa::Vector;
  using Activation = typename Isa::Activation;
  using Activations = Matrix<Activation>;

 public:
  // How many weights fill a vector. It is also the width of a panel.
  static constexpr int64_t kSpan = Isa::kDepth * Isa::kLanes;

  // Shifted activations get a last row of zeros, whose sums are what the shift adds to the others.
  Product(Matrix<const int8_t> x, int64_t rows, int64_t depth)
      : rows_(rows + (Isa::kShift != 0)),
        depth_(depth),
        // An odd number of vectors, so that rows do not compete for the same cache sets.
        activations_(rows_, round_up(depth, 2 * kSpan) + kSpan) {
    parallel_rows(rows_, depth / 8, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; ++row) {
        const int64_t given = row < rows ? depth : 0;
        const int8_t* source = x[row];
        Activation* target = activations_[row];
#pragma omp simd
        for (int64_t i = 0; i < given; ++i) {
          target[i] = static_cast<Activation>(source[i] + Isa::kShift);
        }
        std::fill(target + given, target + activations_.stride, Isa::kShift);
      }
    });
  }

  int64_t rows() const {
    return rows_;
  }

  // A slab of the weight's rows at a time is rearranged into panels, which stay in the cache while
  // every row of activations passes. Unless it is contiguous `along_n`, the weight is transposed.
  void by_panels(
      Matrix<const int8_t> weight, bool along_n, int64_t width, Matrix<int32_t> sums) const {
    const int64_t slab = std::min<int64_t>(round_up(rows_ * 8, 64), 256 * Isa::kDepth);
    const int64_t count = round_up(width, kSpan) / kSpan;
    const Scratch<int32_t> panels(count, (slab + 1) * Isa::kLanes);
    for (int64_t k = 0; k < depth_; k += slab) {
      const int64_t depth = std::min(slab, depth_ - k);
      if (along_n) {
        pack_rows(weight.from(k, 0), depth, width, panels);
      } else {
        pack_columns(weight.from(0, k), depth, width, panels);
      }
      for (int64_t panel = 0; panel < count; ++panel) {
        for_tiles<Isa::kPanelRows>(0, rows_, [&]<int kRows>(int64_t row) {
          const auto* weights = reinterpret_cast<const Vector*>(panels[panel]);
          panel_tile<kRows>(
              activations_.from(row, k), weights, depth, sums.from(row, panel * kSpan), k == 0);
        });
      }
    }
  }

  // For a weight that is contiguous along K, given here as its transpose. Nothing is rearranged.
  void by_dots(Matrix<const int8_t> columns, int64_t width, Matrix<int32_t> sums) const {
    for_tiles<Isa::kDotRows>(0, rows_, [&]<int kRows>(int64_t row) {
      for (int64_t column = 0; column < width; column += 4) {
        // Past the edge, the last column repeats into the padding of `sums`.
        const auto at = [&](int64_t i) { return columns[std::min(column + i, width - 1)]; };
        const int8_t* const four[] = {at(0), at(1), at(2), at(3)};
        dot_tile<kRows>(activations_.from(row, 0), four, sums.from(row, column));
      }
    });
  }

 private:
  [[gnu::noinline]] static Vector load_last(const int8_t* weights, int64_t count) {
    int8_t padded[kSpan] = {};
    std::memcpy(padded, weights, count);
    return Isa::load_weights(padded);
  }

  static void pack_rows(
      Matrix<const int8_t> weight, int64_t depth, int64_t width, Matrix<int32_t> panels) {
    for (int64_t k = 0; k < depth; k += Isa::kDepth) {
      for (int64_t column = 0; column < width; column += kSpan) {
        const bool is_whole = k + Isa::kDepth <= depth && column + kSpan <= width;
        Vector rows[Isa::kDepth];
        NPU_UNROLL for (int i = 0; i < Isa::kDepth; ++i) {
          const int8_t* source = weight[k + i] + column;
          __builtin_prefetch(source + kRowsAhead * weight.stride, 0, 2);
          const int64_t count = k + i < depth ? std::min(kSpan, width - column) : 0;
          rows[i] = is_whole ? Isa::load_weights(source) : load_last(source, count);
        }
        Isa::interleave(rows, reinterpret_cast<Vector*>(panels[column / kSpan]) + k);
      }
    }
  }

  static void pack_columns(
      Matrix<const int8_t> columns, int64_t depth, int64_t width, Matrix<int32_t> panels) {
    constexpr int kLanes = Isa::kLanes;
    for (int64_t column = 0; column < round_up(width, kSpan); column += kLanes) {
      Vector* panel = reinterpret_cast<Vector*>(panels[column / kSpan]) + column % kSpan / kLanes;
      for (int64_t k = 0; k < depth; k += kSpan) {
        Vector square[kLanes], zipped[kLanes];
        NPU_UNROLL for (int i = 0; i < kLanes; ++i) {
          const int8_t* source = columns[std::min(column + i, width - 1)] + k;
          __builtin_prefetch(source + kLanes * columns.stride, 0, 2);
          square[i] = k + kSpan <= depth ? Isa::load_weights(source) : load_last(source, depth - k);
        }
        // Zipping the two halves log2(kLanes) times transposes the square.
        NPU_UNROLL for (int round = 1; round < kLanes; round *= 2) {
          NPU_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
            Isa::zip(square[i], square[i + kLanes / 2], zipped + 2 * i);
          }
          NPU_UNROLL for (int i = 0; i < kLanes; ++i) {
            square[i] = zipped[i];
          }
        }
        NPU_UNROLL for (int i = 0; i < kLanes; ++i) {
          panel[k + i * Isa::kDepth] = square[i];
        }
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] static void panel_tile(
      Activations x, const Vector* panel, int64_t depth, Matrix<int32_t> sums, bool is_first) {
    constexpr int kVectors = Isa::kDepth;
    Vector tile[kRows][kVectors];
    NPU_UNROLL for (int row = 0; row < kRows; ++row) {
      NPU_UNROLL for (int i = 0; i < kVectors; ++i) {
        tile[row][i] = is_first ? Vector{} : reinterpret_cast<Vector*>(sums[row])[i];
      }
    }
    for (int64_t k = 0; k < depth; k += Isa::kDepth) {
      NPU_UNROLL for (int row = 0; row < kRows; ++row) {
        int32_t lane;
        std::memcpy(&lane, x[row] + k, sizeof(lane));
        const Vector activations = Isa::broadcast(lane);
        NPU_UNROLL for (int i = 0; i < kVectors; ++i) {
          Isa::multiply_add(tile[row][i], activations, panel[k + i]);
        }
      }
    }
    NPU_UNROLL for (int row = 0; row < kRows; ++row) {
      NPU_UNROLL for (int i = 0; i < kVectors; ++i) {
        reinterpret_cast<Vector*>(sums[row])[i] = tile[row][i];
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] void dot_tile(
      Activations x, const int8_t* const* columns, Matrix<int32_t> sums) const {
    const int64_t whole = depth_ / kSpan * kSpan;
    Vector last[4];
    for (int i = 0; i < 4 && whole < depth_; ++i) {
      last[i] = load_last(columns[i] + whole, depth_ - whole);
    }
    Vector tile[kRows][4] = {};
    const auto step = [&](int64_t k, const Vector* weights) __attribute__((always_inline)) {
      NPU_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vector activations = *reinterpret_cast<const Vector*>(x[row] + k);
        NPU_UNROLL for (int i = 0; i < 4; ++i) {
          Isa::multiply_add(tile[row][i], activations, weights[i]);
        }
      }
    };
    for (int64_t k = 0; k < whole; k += kSpan) {
      Vector weights[4];
      NPU_UNROLL for (int i = 0; i < 4; ++i) {
        weights[i] = Isa::load_weights(columns[i] + k);
        __builtin_prefetch(columns[i] + k + kBytesAhead);
      }
      step(k, weights);
    }
    if (whole < depth_) {
      step(whole, last);
    }
    NPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const __m128i totals = Isa::totals(tile[row][0], tile[row][1], tile[row][2], tile[row][3]);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(sums[row]), totals);
    }
  }

  int64_t rows_, depth_;
  Scratch<Activation> activations_;
};

// What turns sums into results. All but the row scales have a value for each column.
struct Scaling {
  const int32_t* integer_bias;
  const float* column_scale;
  const float* row_scale;
  const float* float_bias;

  // `sums` start at column `first`, as does the `excess` of shifted activations.
  template <typename T>
  void write(
      T* y,
      int64_t row,
      int64_t first,
      int64_t width,
      const int32_t* sums,
      const int32_t* excess) const {
    using Integers = at::vec::Vectorized<int32_t>;
    const float token = row_scale ? row_scale[row] : 1.f;
    for_packs(0, width, [&](int64_t i, auto count) {
      const auto half = [&](int64_t at) {
        const int64_t used = std::clamp<int64_t>(i + count - at, 0, Vec::size());
        Integers exact = Integers::loadu(sums + at, used);
        if (excess) {
          exact = exact - Integers::loadu(excess + at, used);
        }
        if (integer_bias) {
          exact = exact + Integers::loadu(integer_bias + first + at, used);
        }
        return at::vec::convert<float>(exact);
      };
      Pack value(half(i), half(i + Vec::size()));
      value = value * load(column_scale + first + i, count) * token;
      if (float_bias) {
        value = value + load(float_bias + first + i, count);
      }
      store(y + first + i, value, count);
    });
  }
};

template <typename Isa>
void multiply(const Tensor& x, const Tensor& weight, const Scaling& scaling, Tensor& output) {
  const int64_t k = weight.size(0), n = weight.size(1), m = x.numel() / k;
  const bool along_n = weight.stride(1) == 1;
  const Matrix<const int8_t> inputs{x.const_data_ptr<int8_t>(), k};
  const Matrix<const int8_t> weights{
      weight.const_data_ptr<int8_t>(), weight.stride(along_n ? 0 : 1)};
  constexpr int64_t kSpan = Product<Isa>::kSpan;

  const int64_t bands = (m + kBandRows - 1) / kBandRows, band = (m + bands - 1) / bands;
  for (int64_t top = 0; top < m; top += band) {
    const int64_t rows = std::min(band, m - top);
    const Product<Isa> product(inputs.from(top, 0), rows, k);
    const int64_t widest = along_n ? std::min<int64_t>(kBlockSums / rows, 2048) : 128;
    const int64_t block = round_up(widest, kSpan);
    const int64_t grain = std::max<int64_t>(16 * kGrain / (rows * k * kSpan), 1);
    at::parallel_for(0, round_up(n, kSpan) / kSpan, grain, [&](int64_t first, int64_t last) {
      const int64_t end = std::min(last * kSpan, n);
      const Scratch<int32_t> sums(product.rows(), std::min(block, (last - first) * kSpan) + 16);
      for (int64_t column = first * kSpan; column < end; column += block) {
        const int64_t width = std::min(block, end - column);
        const auto part = along_n ? weights.from(0, column) : weights.from(column, 0);
        if (along_n || rows > kDotRowsAtMost) {
          product.by_panels(part, along_n, width, sums);
        } else {
          product.by_dots(part, width, sums);
        }
        const int32_t* excess = Isa::kShift ? sums[rows] : nullptr;
        dispatch(output, [&]<typename T>() {
          const Matrix<T> y{output.mutable_data_ptr<T>(), n};
          for (int64_t row = 0; row < rows; ++row) {
            scaling.write(y[top + row], top + row, column, width, sums[row], excess);
          }
        });
      }
    });
  }
}

// x is (..., K) and the weight is (K, N). The column scale may be a single value.
Tensor quant_matmul(
    Tensor x,
    Tensor weight,
    Tensor column_scale,
    const std::optional<Tensor>& row_scale,
    const std::optional<Tensor>& bias,
    at::ScalarType dtype) {
  if (column_scale.scalar_type() == at::kLong) { // from npu_trans_quant_param
    column_scale = column_scale.to(at::kInt).bitwise_and(-(1 << 13)).view(at::kFloat);
  }
  x = x.contiguous();
  if (weight.stride(0) != 1 && weight.stride(1) != 1) {
    weight = weight.contiguous();
  }
  auto sizes = x.sizes().vec();
  sizes.back() = weight.size(1);
  Tensor output = x.new_empty(sizes, dtype);

  const bool is_integer = bias && bias->scalar_type() == at::kInt;
  const Tensor columns = floats(column_scale.expand(weight.size(1)));
  const Tensor rows = row_scale ? floats(*row_scale) : Tensor();
  const Tensor biases = !bias ? Tensor() : is_integer ? bias->contiguous() : floats(*bias);
  const Scaling scaling{
      is_integer ? biases.const_data_ptr<int32_t>() : nullptr,
      columns.const_data_ptr<float>(),
      row_scale ? rows.const_data_ptr<float>() : nullptr,
      bias && !is_integer ? biases.const_data_ptr<float>() : nullptr};
#ifdef CPU_CAPABILITY_AVX512
  if (__builtin_cpu_supports("avx512vnni")) {
    multiply<Vnni>(x, weight, scaling, output);
    return output;
  }
#endif
  multiply<Avx2>(x, weight, scaling, output);
  return output;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(npu_cpu, library) {
  library.def("quant_matmul", &quant_matmul);
}

} // namespace npu::simd

#endif
