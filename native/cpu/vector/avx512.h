// The primitives of portable.h, for AVX-512 F, BW and VL.
//
// The zeroing forms with a full mask compile to the plain instructions. GCC 12's plain forms warn
// of an uninitialised value inside its own header.
#pragma once

#include <immintrin.h>

#include "cpu/vector/types.h"

namespace xbench::cpu {
namespace {

constexpr __mmask16 kAll = 0xFFFF;

XBENCH_INLINE Floats max_lanes(Floats a, Floats b) { return _mm512_maskz_max_ps(kAll, a, b); }
XBENCH_INLINE Floats min_lanes(Floats a, Floats b) { return _mm512_maskz_min_ps(kAll, a, b); }
XBENCH_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
XBENCH_INLINE Longs multiply_low(Longs a, Longs b) {
  return (Longs)_mm512_maskz_mul_epu32(0xFF, (__m512i)a, (__m512i)b);
}

XBENCH_INLINE Uints to_high_halves(Shorts v) {
  return (Uints)_mm512_maskz_cvtepu16_epi32(kAll, (__m256i)v) << 16;
}
XBENCH_INLINE Shorts high_halves(Uints v) {
  return (Shorts)_mm512_maskz_cvtepi32_epi16(kAll, (__m512i)(v >> 16));
}
XBENCH_INLINE Uints round_pair(Uints even, Uints odd) {
  const __m512i high = _mm512_mask_blend_epi16(0xAAAAAAAA, (__m512i)(even >> 16), (__m512i)odd);
  const __m512i low = _mm512_mask_blend_epi16(0xAAAAAAAA, (__m512i)even, (__m512i)(odd << 16));
  return (Uints)(high & _mm512_adds_epu16(low, _mm512_set1_epi16(-2)));
}
XBENCH_INLINE Bytes low_bytes(Uints v) {
  return (Bytes)_mm512_maskz_cvtepi32_epi8(kAll, (__m512i)v);
}

XBENCH_INLINE Floats from_float16(Shorts v) { return _mm512_maskz_cvtph_ps(kAll, (__m256i)v); }
XBENCH_INLINE Shorts to_float16(Floats v) {
  return (Shorts)_mm512_maskz_cvtps_ph(kAll, v, _MM_FROUND_TO_NEAREST_INT);
}

template <class V>
XBENCH_INLINE V load_lanes(const void* from, int count) {
  const auto mask = static_cast<__mmask16>((1u << count) - 1);
  if constexpr (sizeof(V) == 64) {
    return (V)_mm512_maskz_loadu_epi32(mask, from);
  } else {
    return (V)_mm256_maskz_loadu_epi16(mask, from);
  }
}

template <class V>
XBENCH_INLINE void store_lanes(void* to, V lanes, int count) {
  const auto mask = static_cast<__mmask16>((1u << count) - 1);
  if constexpr (sizeof(V) == 64) {
    _mm512_mask_storeu_epi32(to, mask, (__m512i)lanes);
  } else if constexpr (sizeof(V) == 32) {
    _mm256_mask_storeu_epi16(to, mask, (__m256i)lanes);
  } else {
    _mm_mask_storeu_epi8(to, mask, (__m128i)lanes);
  }
}

constexpr bool kCanStream = true;
XBENCH_INLINE void stream_lanes(void* to, Floats v) {
  _mm512_stream_ps(static_cast<float*>(to), v);
}
XBENCH_INLINE void stream_lanes(void* to, Shorts v) {
  _mm256_stream_si256(static_cast<__m256i*>(to), (__m256i)v);
}
XBENCH_INLINE void stream_lanes(void* to, Bytes v) {
  _mm_stream_si128(static_cast<__m128i*>(to), (__m128i)v);
}
XBENCH_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace
}  // namespace xbench::cpu
