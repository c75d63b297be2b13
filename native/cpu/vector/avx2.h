// The primitives of portable.h, for AVX2 with F16C and FMA.
#pragma once

#include <immintrin.h>

#include "cpu/vector/partial.h"

namespace xbench::cpu {
namespace {

XBENCH_INLINE Floats max_lanes(Floats a, Floats b) { return _mm256_max_ps(a, b); }
XBENCH_INLINE Floats min_lanes(Floats a, Floats b) { return _mm256_min_ps(a, b); }
XBENCH_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
XBENCH_INLINE Longs multiply_low(Longs a, Longs b) {
  return (Longs)_mm256_mul_epu32((__m256i)a, (__m256i)b);
}

// The broadcast is free with the load, which leaves one shuffle in place of a widening and a shift.
XBENCH_INLINE Uints to_high_halves(Shorts v) {
  const Uints order = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                       0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
  return (Uints)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)v), (__m256i)order);
}

// Shuffles bytes within each 128-bit half of the vector, and ORs the two halves together.
XBENCH_INLINE __m128i gather_bytes(Uints v, Uints order) {
  const __m256i picked = _mm256_shuffle_epi8((__m256i)v, (__m256i)order);
  return _mm_or_si128(_mm256_castsi256_si128(picked), _mm256_extracti128_si256(picked, 1));
}

XBENCH_INLINE Shorts high_halves(Uints v) {
  return (Shorts)gather_bytes(
      v, Uints{0x07060302, 0x0F0E0B0A, ~0u, ~0u, ~0u, ~0u, 0x07060302, 0x0F0E0B0A});
}

XBENCH_INLINE Uints round_pair(Uints even, Uints odd) {
  const __m256i high = _mm256_blend_epi16((__m256i)(even >> 16), (__m256i)odd, 0xAA);
  const __m256i low = _mm256_blend_epi16((__m256i)even, (__m256i)(odd << 16), 0xAA);
  return (Uints)(high & _mm256_adds_epu16(low, _mm256_set1_epi16(-2)));
}

XBENCH_INLINE Bytes low_bytes(Uints v) {
  return (Bytes)_mm_cvtsi128_si64(
      gather_bytes(v, Uints{0x0C080400, ~0u, ~0u, ~0u, ~0u, 0x0C080400, ~0u, ~0u}));
}

// Masked loads are quick, but masked stores are slow on AMD's processors, and so are not used.
template <class V>
XBENCH_INLINE V load_lanes(const void* from, int count) {
  if constexpr (sizeof(V) == 32) {
    const Ints wanted = Ints{0, 1, 2, 3, 4, 5, 6, 7} < count;
    return (V)_mm256_maskload_ps(static_cast<const float*>(from), (__m256i)wanted);
  } else {
    // The mask selects pairs of 16-bit lanes, so the last lane is loaded separately in case the
    // count is odd.
    uint16_t last;
    __builtin_memcpy(&last, static_cast<const char*>(from) + 2 * (count - 1), sizeof last);
    const __m128i wanted = _mm_cmpgt_epi32(_mm_set1_epi32(count), _mm_setr_epi32(1, 3, 5, 7));
    const auto pairs = (Shorts)_mm_maskload_epi32(static_cast<const int*>(from), wanted);
    const Shorts lanes = {1, 2, 3, 4, 5, 6, 7, 8};
    return pairs | ((Shorts)(lanes == static_cast<uint16_t>(count)) & last);
  }
}

XBENCH_INLINE Floats from_float16(Shorts v) { return _mm256_cvtph_ps((__m128i)v); }
XBENCH_INLINE Shorts to_float16(Floats v) {
  return (Shorts)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

constexpr bool kCanStream = true;
XBENCH_INLINE void stream_lanes(void* to, Floats v) {
  _mm256_stream_ps(static_cast<float*>(to), v);
}
XBENCH_INLINE void stream_lanes(void* to, Shorts v) {
  _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)v);
}
XBENCH_INLINE void stream_lanes(void* to, Bytes v) {
  _mm_stream_si64(static_cast<long long*>(to), (long long)v);
}
XBENCH_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace
}  // namespace xbench::cpu
