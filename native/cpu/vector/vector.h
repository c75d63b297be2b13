// The vector loads, stores, loops and arithmetic that the kernels use, built on the primitives of
// one instruction set.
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
constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

using Lanes = std::make_integer_sequence<int, kLanes>;

// Subtracting zero, unlike adding it, keeps the sign of −0, so the compiler can remove the
// subtraction.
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

// Picks from the lanes of a, which are followed by those of b.
template <int... kFrom>
XBENCH_INLINE Floats shuffled(Floats a, Floats b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kFrom...);
#else
  return __builtin_shuffle(a, b, Ints{kFrom...});
#endif
}

template <int kDistance, int... kLane>
XBENCH_INLINE Floats exchanged(Floats v, std::integer_sequence<int, kLane...>) {
  return shuffled<(kLane ^ kDistance)...>(v, v);
}

// Combines all lanes, and leaves the result in each.
template <Floats (*kCombine)(Floats, Floats), int kDistance = kLanes / 2>
XBENCH_INLINE Floats reduce_lanes(Floats v) {
  v = kCombine(v, exchanged<kDistance>(v, Lanes{}));
  if constexpr (kDistance > 1) v = reduce_lanes<kCombine, kDistance / 2>(v);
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

template <class V>
XBENCH_INLINE void store_lanes(void* to, V lanes, Full) {
  __builtin_memcpy(to, &lanes, sizeof lanes);
}
template <class V>
XBENCH_INLINE void store_lanes(void* to, V lanes, Streamed) {
  stream_lanes(to, lanes);
}

// For a store to scratch, which must stay in the cache.
constexpr Full cached(Full) { return {}; }
constexpr int cached(int count) { return count; }

template <class Count = Full>
XBENCH_INLINE void store(float* to, Floats v, Count count = {}) {
  store_lanes(to, v, count);
}
template <class Count>
XBENCH_INLINE void store(Float16* to, Floats v, Count count) {
  store_lanes(to, to_float16(v), count);
}
// Rounds to nearest even. NaN needs no special case: one that came from a bfloat16, or that the CPU
// produced, has zeros in its low half, so the addition does not carry into its high half.
XBENCH_INLINE Uints rounded_high(Floats v) { return (Uints)v + 0x7FFF + ((Uints)v >> 16 & 1); }
template <class Count>
XBENCH_INLINE void store(Bfloat16* to, Floats v, Count count) {
  store_lanes(to, high_halves(rounded_high(v)), count);
}

// Two vectors of bfloat16 fit in one vector of 32-bit lanes, and can be split into even and odd
// elements without a shuffle. This works when the order of lanes does not matter.
struct Even : Full {};
struct Odd : Full {};
constexpr int kPair = 2 * kLanes;

XBENCH_INLINE Floats load(const Bfloat16* pair, Even) {
  return (Floats)(load_lanes<Uints>(pair, Full{}) << 16);
}
XBENCH_INLINE Floats load(const Bfloat16* pair, Odd) {
  return (Floats)(load_lanes<Uints>(pair, Full{}) & 0xFFFF0000);
}
XBENCH_INLINE Floats narrow_pair(Floats even, Floats odd) {
  return (Floats)round_pair((Uints)even + 0x8000, (Uints)odd + 0x8000);
}

// The same order for floats, which does take a shuffle.
template <int kFirst, int... kLane>
XBENCH_INLINE Floats every_other(const float* pair, std::integer_sequence<int, kLane...>) {
  return shuffled<(2 * kLane + kFirst)...>(load(pair), load(pair + kLanes));
}
XBENCH_INLINE Floats load(const float* pair, Even) { return every_other<0>(pair, Lanes{}); }
XBENCH_INLINE Floats load(const float* pair, Odd) { return every_other<1>(pair, Lanes{}); }

// kPair elements in the order that is cheapest for their type: the even and the odd ones of
// bfloat16, and otherwise the two halves.
struct Pair {
  Floats first, second;
};

template <class T>
XBENCH_INLINE Pair load_pair(const T* from) {
  return {load(from, Full{}), load(from + kLanes, Full{})};
}
XBENCH_INLINE Pair load_pair(const Bfloat16* from) {
  return {load(from, Even{}), load(from, Odd{})};
}

template <class T, class Count>
XBENCH_INLINE void store_pair(T* to, Pair pair, Count count) {
  store(to, pair.first, count);
  store(to + kLanes, pair.second, count);
}
template <class Count>
XBENCH_INLINE void store_pair(Bfloat16* to, Pair pair, Count count) {
  store_lanes(to, narrow_pair(pair.first, pair.second), count);
}

// From even and odd elements to the two halves.
template <int... kLane>
XBENCH_INLINE Pair interleaved(Pair pair, std::integer_sequence<int, kLane...>) {
  return {shuffled<(kLane / 2 + kLane % 2 * kLanes)...>(pair.first, pair.second),
          shuffled<((kLanes + kLane) / 2 + kLane % 2 * kLanes)...>(pair.first, pair.second)};
}
XBENCH_INLINE Pair interleaved(Pair pair) { return interleaved(pair, Lanes{}); }

// Whether a loop uses streaming stores, and if so the index in the outputs of the loop's element 0.
struct Streaming {
  bool on = false;
  int64_t origin = 0;

  // How far element i is past the start of an aligned vector.
  int64_t past(int64_t i) const { return on ? (origin + i) & (kLanes - 1) : 0; }
};

// Calls body(i, count) over [begin, end), and fetch(i) at least once for each kStep elements.
template <int kStep, class Body, class Fetch>
XBENCH_INLINE void for_each_vector(int64_t begin, int64_t end, Streaming streaming,
                                   const Body& body, const Fetch& fetch) {
  int64_t i = begin;
  const auto steps = [&](auto count) XBENCH_LAMBDA {
    for (; i + kStep <= end; i += kStep) {
      fetch(i);
#pragma GCC unroll 4
      for (int k = 0; k < kStep; k += kLanes) body(i + k, count);
    }
    for (; kStep > kLanes && i + kLanes <= end; i += kLanes) body(i, count);
  };
  // Runs twice: for the partial vector before the first aligned one, and for the partial vector at
  // the end.
  for (int64_t part_end = min_of(end, i + (-streaming.past(i) & (kLanes - 1)));; part_end = end) {
    fetch(i);
    if (i < part_end) body(i, static_cast<int>(part_end - i));
    if ((i = part_end) == end) return;
    kCanStream&& streaming.on ? steps(Streamed{}) : steps(Full{});
  }
}

template <class Body>
XBENCH_INLINE void for_each_vector(int64_t begin, int64_t end, Streaming streaming,
                                   const Body& body) {
  for_each_vector<kCanStream ? 2 * kLanes : kLanes>(begin, end, streaming, body, [](int64_t) {});
}

// Calls body(i, count, accumulator) over [begin, end). Independent accumulators hide the latency of
// the additions.
constexpr int kAccumulators = 4;
template <bool kInPairs = false, class Body>
XBENCH_INLINE void accumulate_vectors(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kAccumulators * kLanes <= end; i += kAccumulators * kLanes) {
#pragma GCC unroll 4
    for (int accumulator = 0; accumulator < kAccumulators; ++accumulator) {
      if constexpr (kInPairs) {
        const int64_t pair = i + accumulator / 2 * kPair;
        accumulator % 2 ? body(pair, Odd{}, accumulator) : body(pair, Even{}, accumulator);
      } else {
        body(i + accumulator * kLanes, Full{}, accumulator);
      }
    }
  }
  for (; i + kLanes <= end; i += kLanes) body(i, Full{}, 0);
  if (i < end) body(i, static_cast<int>(end - i), 1);
}

template <Floats (*kCombine)(Floats, Floats)>
XBENCH_INLINE Floats reduce_accumulators(const Floats (&accumulators)[kAccumulators]) {
  return reduce_lanes<kCombine>(kCombine(kCombine(accumulators[0], accumulators[1]),
                                         kCombine(accumulators[2], accumulators[3])));
}

// Never prefetch past the end of a tensor. In a rotation the next launch's input is there, and it
// must stay cold.
XBENCH_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(static_cast<const char*>(base) + bytes, 0, 2);
}

// Adding this leaves a float's nearest integer, ties to even, in the low bits.
constexpr float kRoundingBias = 0x1.8p23f;

}  // namespace
}  // namespace xbench::cpu
