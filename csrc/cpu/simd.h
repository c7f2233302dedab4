// Vectors as wide as the instruction set that this file is compiled for, and their loads and
// stores.
#pragma once

#include <cstring>

#include "array.h"
#include "inline.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define CRGNN_INLINE_LAMBDA __attribute__((always_inline))

namespace crgnn::CRGNN_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;  // SSE2 and NEON
#endif

template <class Element, int Lanes>
struct VectorOf {
  typedef Element type __attribute__((vector_size(Lanes * sizeof(Element))));
};

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

// Values stored as T, widened for arithmetic.
template <class T>
using Vec = typename VectorOf<Acc<T>, kLanes<T>>::type;

// The same values as they lie in memory.
template <class T>
using Stored = typename VectorOf<std::conditional_t<sizeof(T) == 2, uint16_t, T>, kLanes<T>>::type;

// Integers with the lanes of Vec<T>.
template <class T>
using Int = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
template <class T>
using IntVec = typename VectorOf<Int<T>, kLanes<T>>::type;
using Words = VectorOf<uint32_t, kLanes<float>>::type;

template <class T>
CRGNN_INLINE Vec<T> widen(Stored<T> stored) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    // GCC would convert the two halves apart.
#if defined(__AVX512F__)
    return (Vec<T>)((Words)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i)stored) << 16);
#elif defined(__AVX2__)
    return (Vec<T>)((Words)_mm256_cvtepu16_epi32((__m128i)stored) << 16);
#else
    return (Vec<T>)(__builtin_convertvector(stored, Words) << 16);
#endif
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, (__m256i)stored);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)stored);
#else
    const Words bits = __builtin_convertvector(stored, Words);
    const Words magnitude = (bits & 0x7fff) << 13;
    const Words finite = (Words)((Vec<T>)magnitude * 0x1p112f);  // from exponent bias 15 to 127
    const Words value = (bits & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000 : finite;
    return (Vec<T>)(value | (bits & 0x8000) << 16);
#endif
  } else {
    return stored;
  }
}

// Rounds to nearest, ties to even, as torch does.
template <class T>
CRGNN_INLINE Stored<T> narrow(Vec<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words bits = (Words)value;
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return __builtin_convertvector(value == value ? rounded : Words{} + 0x7fc0, Stored<T>);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return (Stored<T>)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (Stored<T>)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
    const Words bits = (Words)value & 0x7fffffff;
    const Words normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    // The last bit of 0.5f is worth one subnormal half, so this sum does the rounding.
    const Words subnormal = (Words)((Vec<T>)bits + 0.5f) - 0x3f000000;
    Words half = bits < (113 << 23) ? subnormal : normal;
    half = bits < (143 << 23) ? half : Words{} + 0x7c00;
    half = value == value ? half : Words{} + 0x7e00;
    return __builtin_convertvector(half | (((Words)value >> 16) & 0x8000), Stored<T>);
#endif
  } else {
    return value;
  }
}

template <class T>
CRGNN_INLINE Vec<T> load(const T* source) {
  Stored<T> stored;
  std::memcpy(&stored, source, sizeof stored);
  return widen<T>(stored);
}

template <class T>
CRGNN_INLINE void store(T* target, Vec<T> value) {
  const Stored<T> stored = narrow<T>(value);
  std::memcpy(target, &stored, sizeof stored);
}

// A store that bypasses the cache, where the instruction set has one; target must be aligned.
// Other threads see it after finish_streaming().
template <class T>
CRGNN_INLINE void stream(T* target, Vec<T> value) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) > 2)
    return _mm512_stream_ps(reinterpret_cast<float*>(target), (__m512)value);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) > 2)
    return _mm256_stream_ps(reinterpret_cast<float*>(target), (__m256)value);
#endif
  store(target, value);
}

CRGNN_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Reads count < kLanes values and no byte past them; the other lanes are zero.
template <class T>
CRGNN_INLINE Vec<T> load_first(const T* source, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 2) {
    return widen<T>((Stored<T>)_mm256_maskz_loadu_epi16((1u << count) - 1, source));
  } else {
    return (Vec<T>)_mm512_maskz_loadu_epi32((1u << (count * sizeof(T) / 4)) - 1, source);
  }
#else
#if defined(__AVX2__)
  if constexpr (sizeof(T) > 2) {
    const auto wanted = IntVec<float>{0, 1, 2, 3, 4, 5, 6, 7} < int(count * sizeof(T) / 4);
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(source), (__m256i)wanted);
  }
#endif
  T padded[kLanes<T>] = {};
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    if (lane < count) padded[lane] = source[lane];
  }
  return load(padded);
#endif
}

template <class T>
CRGNN_INLINE void store_first(T* target, Vec<T> value, int count) {
  const Stored<T> stored = narrow<T>(value);
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 2) {
    _mm256_mask_storeu_epi16(target, (1u << count) - 1, (__m256i)stored);
  } else {
    _mm512_mask_storeu_epi32(target, (1u << (count * sizeof(T) / 4)) - 1, (__m512i)stored);
  }
#else
  std::memcpy(target, &stored, count * sizeof(T));
#endif
}

template <class A, int Lanes = kLanes<A>>
CRGNN_INLINE A sum_lanes(typename VectorOf<A, Lanes>::type value) {
  if constexpr (Lanes == 2) {
    return value[0] + value[1];
  } else {
    typename VectorOf<A, Lanes / 2>::type halves[2];
    std::memcpy(halves, &value, sizeof value);
    return sum_lanes<A, Lanes / 2>(halves[0] + halves[1]);
  }
}

// Bit i is set where lane i is above zero.
template <class A>
CRGNN_INLINE uint32_t positive_lanes(Vec<A> value) {
#if defined(__AVX512F__)
  if constexpr (sizeof(A) == 4) {
    return _mm512_cmp_ps_mask(value, Vec<A>{}, _CMP_GT_OQ);
  } else {
    return _mm512_cmp_pd_mask(value, Vec<A>{}, _CMP_GT_OQ);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(A) == 4) {
    return _mm256_movemask_ps((__m256)(value > 0));
  } else {
    return _mm256_movemask_pd((__m256d)(value > 0));
  }
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<A>; ++lane) bits |= uint32_t{value[lane] > 0} << lane;
  return bits;
#endif
}

// Bit i is set where lane i of a comparison holds.
template <class A>
CRGNN_INLINE uint32_t true_lanes(IntVec<A> holds) {
#if defined(__AVX512F__)
  return sizeof(A) == 4 ? _mm512_movepi32_mask((__m512i)holds)
                        : _mm512_movepi64_mask((__m512i)holds);
#elif defined(__AVX2__)
  return sizeof(A) == 4 ? _mm256_movemask_ps((__m256)holds) : _mm256_movemask_pd((__m256d)holds);
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<A>; ++lane) bits |= holds[lane] & (1 << lane);
  return bits;
#endif
}

// Adds term to the lanes of sum whose bits are set. Bits past the last lane are ignored.
template <class A>
CRGNN_INLINE Vec<A> add_to_lanes(Vec<A> sum, A term, uint32_t bits) {
#if defined(__AVX512F__)
  if constexpr (sizeof(A) == 4) {
    return _mm512_mask_add_ps(sum, bits, sum, _mm512_set1_ps(term));
  } else {
    return _mm512_mask_add_pd(sum, bits, sum, _mm512_set1_pd(term));
  }
#else
  IntVec<A> lane_bit;
  for (int lane = 0; lane < kLanes<A>; ++lane) lane_bit[lane] = 1 << lane;
  return sum + ((lane_bit & Int<A>(bits)) == lane_bit ? term - Vec<A>{} : Vec<A>{});
#endif
}

}  // namespace crgnn::CRGNN_ISA
