// What compiled Triton kernels stand on. It includes nothing, so a kernel builds in a moment.

template <class To, class From>
inline To bits_as(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  bfloat16(float value) {
    unsigned wide = bits_as<unsigned>(value);
    bits = value != value ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return bits_as<float>(unsigned(bits) << 16); }
};

using address = char*;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

// Kernels divide in lanes that they mask later, so no divisor may trap.
template <class T>
inline T quotient(T a, T b) { return b == 0 ? 0 : T(-1) < 0 && b == T(-1) ? -a : a / b; }

template <class T>
inline T modulo(T a, T b) { return b == 0 ? 0 : a - quotient(a, b) * b; }

template <class T, class U>
inline T shifted_left(T a, U b) { return uint64(b) < 8 * sizeof a ? uint64(a) << b : 0; }

template <class T, class U>
inline T shifted_right(T a, U b) { return uint64(b) < 8 * sizeof a ? a >> b : a < 0 ? -1 : 0; }

template <class T>
inline T high_half(T a, T b) {
  if (sizeof a == 4) return uint64(uint32(a)) * uint32(b) >> 32;
  return (unsigned __int128)uint64(a) * uint64(b) >> 64;
}

// These ignore a NaN.
template <class T>
inline T least(T a, T b) { return a < b || b != b ? a : b; }

template <class T>
inline T greatest(T a, T b) { return a > b || b != b ? a : b; }

// These return it.
template <class T>
inline T least_or_nan(T a, T b) { return a < b || a != a ? a : b; }

template <class T>
inline T greatest_or_nan(T a, T b) { return a > b || a != a ? a : b; }
