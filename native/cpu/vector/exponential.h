// e^x for x ≤ 0, −∞ or NaN. Accurate to about one ulp, including subnormal results.
#pragma once

#include "cpu/vector/vector.h"

namespace xbench::cpu {
namespace {

// Works in place. One vector is a dependency chain of about 50 cycles, which is too long for the
// CPU to overlap several by itself. So each step runs for all N vectors before the next step.
template <int N>
XBENCH_INLINE void exponentiate(Floats (&x)[N]) {
  // x = n ln 2 + r. 2^n is scaled up by 2^40, so that it is a normal number. At kMinInput its bits
  // are exactly zero, so a masked logit causes no slow underflow.
  constexpr float kBiased = kRoundingBias + 127 + 40, kMinInput = -116;
  // A minimax fit of e^r over ±(ln 2)/2, from the highest power down.
  constexpr float kTerms[] = {0.0013814559f, 0.008368736f, 0.04166839f, 0.16666521f,
                              0.49999994f,   1.0f,         1.0f};
  Floats biased[N], sum[N];
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) {
    x[i] = max_lanes(splat(kMinInput), x[i]);
    biased[i] = multiply_add(x[i], splat(1.44269504f), splat(kBiased));
  }
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) {
    const Floats n = biased[i] - kBiased;
    x[i] = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x[i]));
    sum[i] = splat(kTerms[0]);
  }
#pragma GCC unroll 6
  for (int term = 1; term < 7; ++term) {
#pragma GCC unroll 4
    for (int i = 0; i < N; ++i) sum[i] = multiply_add(sum[i], x[i], splat(kTerms[term]));
  }
#pragma GCC unroll 4
  for (int i = 0; i < N; ++i) x[i] = sum[i] * (Floats)((Uints)biased[i] << 23) * 0x1p-40f;
}

XBENCH_INLINE Floats exponential(Floats x) {
  Floats one[] = {x};
  exponentiate(one);
  return one[0];
}

// Calls take(i, e^argument(i)) for each vector that starts below `count`, and fetch(i) for every
// 16 elements.
template <class Argument, class Take, class Fetch>
XBENCH_INLINE void for_each_exponential(int64_t count, const Argument& argument, const Take& take,
                                        const Fetch& fetch) {
  int64_t i = 0;
  for (; i + (kAccumulators - 1) * kLanes < count; i += kAccumulators * kLanes) {
    Floats x[kAccumulators];
#pragma GCC unroll 4
    for (int k = 0; k < kAccumulators; ++k) {
      if (k * kLanes % 16 == 0) fetch(i + k * kLanes);
      x[k] = argument(i + k * kLanes);
    }
    exponentiate(x);
#pragma GCC unroll 4
    for (int k = 0; k < kAccumulators; ++k) take(i + k * kLanes, x[k]);
  }
  for (; i < count; i += kLanes) {
    fetch(i);
    take(i, exponential(argument(i)));
  }
}

}  // namespace
}  // namespace xbench::cpu
