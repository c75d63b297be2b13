// The primitives for any processor, in the compiler's generic vectors, with NEON where it helps.
// This file says what each means; avx2.h and avx512.h have the same ones.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cpu/vector/partial.h"

namespace xbench::cpu {
namespace {

template <class V>
XBENCH_INLINE V load_lanes(const void* from, int count) {
  V lanes{};
  copy_lanes<sizeof(V) / kLanes>(&lanes, from, count);
  return lanes;
}

// b, if either is NaN.
XBENCH_INLINE Floats max_lanes(Floats a, Floats b) { return a > b ? a : b; }
XBENCH_INLINE Floats min_lanes(Floats a, Floats b) { return a < b ? a : b; }

// The full products of the lanes' low 32 bits.
XBENCH_INLINE Longs multiply_low(Longs a, Longs b) { return (a & 0xFFFFFFFF) * (b & 0xFFFFFFFF); }

// Between 16-bit lanes and the high halves of 32-bit ones.
XBENCH_INLINE Uints to_high_halves(Shorts v) { return __builtin_convertvector(v, Uints) << 16; }
XBENCH_INLINE Shorts high_halves(Uints v) { return __builtin_convertvector(v >> 16, Shorts); }
XBENCH_INLINE Bytes low_bytes(Uints v) { return __builtin_convertvector(v, Bytes); }

// Packs the high halves of two vectors of floats, to which 0x8000 (half a bfloat16 ulp) has already
// been added. A low half of zero means a tie, which is rounded to even.
XBENCH_INLINE Uints round_pair(Uints even, Uints odd) {
  typedef uint16_t Halves __attribute__((vector_size(sizeof(Uints))));
  const auto high = (Halves)(even >> 16 | (odd & 0xFFFF0000));
  const auto low = (Halves)((even & 0xFFFF) | odd << 16);
  return (Uints)(high & ~((Halves)(low == 0) & 1));
}

#ifdef __aarch64__

XBENCH_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
XBENCH_INLINE Floats from_float16(Shorts v) { return vcvt_f32_f16((float16x4_t)v); }
XBENCH_INLINE Shorts to_float16(Floats v) { return (Shorts)vcvt_f16_f32(v); }

#else

XBENCH_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

XBENCH_INLINE Floats from_float16(Shorts v) {
  const Uints bits = to_high_halves(v);
  const Ints magnitude = (Ints)((bits & 0x7FFF0000) >> 3);
  const Ints normal = magnitude + 0x38000000 + ((magnitude >= 0x0F800000) & 0x38000000);
  // A subnormal is converted as if it had a leading one, which is then subtracted.
  const Floats value =
      magnitude < 0x00800000 ? (Floats)(magnitude + 0x38800000) - 0x1p-14f : (Floats)normal;
  return (Floats)((Uints)value | (bits & 0x80000000));
}

XBENCH_INLINE Shorts to_float16(Floats v) {
  const Ints magnitude = (Ints)v & 0x7FFFFFFF;
  // Adding 0.5 aligns the last bit of a float16 subnormal with the last bit of the float, so the
  // addition does the rounding.
  const Ints subnormal = (Ints)((Floats)magnitude + 0.5f) - 0x3F000000;
  const Ints normal = (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const Ints special = 0x7C00 | ((magnitude > 0x7F800000) & 0x200);
  const Ints half = magnitude >= 0x47800000 ? special : magnitude < 0x38800000 ? subnormal : normal;
  return high_halves((Uints)half << 16 | ((Uints)v & 0x80000000));
}

#endif

// A streaming store (aligned, and bypassing the cache), and the fence that must follow such stores.
constexpr bool kCanStream = false;
template <class V>
XBENCH_INLINE void stream_lanes(void* to, V lanes) {
  __builtin_memcpy(to, &lanes, sizeof lanes);
}
XBENCH_INLINE void finish_streaming() {}

}  // namespace
}  // namespace xbench::cpu
