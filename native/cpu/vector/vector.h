// What the kernels are written in: loads, stores, loops and arithmetic over any one set of
// primitives.
#pragma once

#include "cpu/vector/types.h"
#include XBENCH_PRIMITIVES

namespace xbench::cpu {
namespace {

struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

using Lanes = std::make_integer_sequence<int, kLanes>;

// Subtracting, unlike adding, keeps the sign of a zero, and so compiles to nothing.
XBENCH_INLINE Floats splat(float value) { return value - Floats{}; }

template <int... kLane>
XBENCH_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}

// The first `count` lanes of v, and `rest` in the others.
XBENCH_INLINE Floats first_lanes(Floats v, Full, float = 0) { return v; }
XBENCH_INLINE Floats first_lanes(Floats v, int count, float rest = 0) {
  return lane_numbers(Lanes{}) < count ? v : splat(rest);
}

template <int kDistance, int... kLane>
XBENCH_INLINE Floats exchanged(Floats v, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(v, v, (kLane ^ kDistance)...);
#else
  return __builtin_shuffle(v, Ints{(kLane ^ kDistance)...});
#endif
}

// Combines all lanes, and leaves the result in each.
template <Floats (*kCombine)(Floats, Floats), int kDistance = kLanes / 2>
XBENCH_INLINE Floats fold(Floats v) {
  v = kCombine(v, exchanged<kDistance>(v, Lanes{}));
  if constexpr (kDistance > 1) v = fold<kCombine, kDistance / 2>(v);
  return v;
}

inline Floats plus(Floats a, Floats b) { return a + b; }

template <class V>
XBENCH_INLINE V load_lanes(const void* from, Full) {
  V lanes;
  __builtin_memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <class Count = Full>
XBENCH_INLINE Floats load(const float* from, Count count = {}) {
  return load_lanes<Floats>(from, count);
}
template <class Count>
XBENCH_INLINE Floats load(const Float16* from, Count count) {
  return from_float16(load_lanes<Shorts>(from, count));
}
template <class Count>
XBENCH_INLINE Floats load(const Bfloat16* from, Count count) {
  return (Floats)to_high_halves(load_lanes<Shorts>(from, count));
}

// With `stream`, a full vector's address must be aligned to its size.
template <class V>
XBENCH_INLINE void put(void* to, V lanes, Full, bool stream) {
  if (stream) return stream_lanes(to, lanes);
  __builtin_memcpy(to, &lanes, sizeof lanes);
}
template <class V>
XBENCH_INLINE void put(void* to, V lanes, int count, bool) {
  store_lanes(to, lanes, count);
}

template <class Count = Full>
XBENCH_INLINE void store(float* to, Floats v, Count count = {}, bool stream = false) {
  put(to, v, count, stream);
}
template <class Count>
XBENCH_INLINE void store(Float16* to, Floats v, Count count, bool stream) {
  put(to, to_float16(v), count, stream);
}
// A NaN needs no care. One that came from a bfloat16, or that the processor made, has zeros in its
// low half, so nothing carries.
template <class Count>
XBENCH_INLINE void store(Bfloat16* to, Floats v, Count count, bool stream) {
  const Words bits = (Words)v;
  put(to, high_halves(bits + 0x7FFF + (bits >> 16 & 1)), count, stream);
}

// Calls body(i, count) over [begin, end). Full vectors start where `origin` + i is a multiple of
// kLanes, which is what a streaming store needs.
template <class Body>
XBENCH_INLINE void sweep(int64_t begin, int64_t end, int64_t origin, const Body& body) {
  int64_t i = begin, part_end = lesser(end, begin + (-(origin + begin) & (kLanes - 1)));
  for (;; part_end = end) {
    if (i < part_end) body(i, static_cast<int>(part_end - i));
    if ((i = part_end) == end) return;
    for (; i + kLanes <= end; i += kLanes) body(i, Full{});
  }
}

// Calls body(i, count, chain) over [begin, end), with kChains accumulators to hide their latency.
constexpr int kChains = 4;
template <class Body>
XBENCH_INLINE void sweep_in_chains(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kChains * kLanes <= end; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain) body(i + chain * kLanes, Full{}, chain);
  }
  for (; i + kLanes <= end; i += kLanes) body(i, Full{}, 0);
  if (i < end) body(i, static_cast<int>(end - i), 1);
}

template <Floats (*kCombine)(Floats, Floats)>
XBENCH_INLINE Floats fold_chains(const Floats (&chains)[kChains]) {
  return fold<kCombine>(kCombine(kCombine(chains[0], chains[1]), kCombine(chains[2], chains[3])));
}

// The address may lie past the tensor's end, so it is not formed as a pointer into it.
XBENCH_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0,
                     2);
}

// Adding this leaves a float's nearest integer, ties to even, in the low bits.
constexpr float kRounder = 0x1.8p23f;

// For x ≤ 0, −∞ or NaN. Right to about an ulp, and through the subnormals.
XBENCH_INLINE Floats exponential(Floats x) {
  // x = n ln 2 + r. The power of two is made 2^40 too large, so that it is a normal number.
  constexpr float kBiased = kRounder + 127 + 40;
  const Floats biased = multiply_add(x, splat(1.44269504f), splat(kBiased));
  const Floats n = biased - kBiased;
  const Floats r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
  // A minimax fit of e^r over ±(ln 2)/2, from the highest power down.
  constexpr float kTerms[] = {0.0013814559f, 0.008368736f, 0.04166839f, 0.16666521f,
                              0.49999994f,   1.0f,         1.0f};
  Floats sum = splat(kTerms[0]);
#pragma GCC unroll 6
  for (int i = 1; i < 7; ++i) sum = multiply_add(sum, r, splat(kTerms[i]));
  const Floats large = sum * (Floats)((Words)biased << 23);
  return (Floats)((Ints)large & ~(x < -104.0f)) * 0x1p-40f;
}

}  // namespace
}  // namespace xbench::cpu
