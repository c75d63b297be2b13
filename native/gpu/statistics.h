// What is reduced over a row. Each starts as its identity, and across(lanes) combines each
// group of that many neighbouring lanes: a power of two, or a warp or more for the whole warp.
// The order is fixed, so results repeat from launch to launch.
#pragma once

#include <cfloat>

#include "gpu/pack.h"

namespace xbench::gpu {

template <class Statistic>
XB_DEVICE void butterfly(Statistic& statistic, int lanes) {
  XB_UNROLL
  for (int bit = 1; bit < warp_width(); bit *= 2) {
    if (bit >= lanes) break;
    statistic.merge(statistic.from_lane(bit));
  }
}

struct Sum {
  float value = 0;

  XB_DEVICE Sum from_lane(int bit) const { return {shuffle_xor(value, bit)}; }
  XB_DEVICE void merge(Sum other) { value += other.value; }
  XB_DEVICE void across(int lanes) { butterfly(*this, lanes); }
};

struct Maximum {
  // Finite, so that a masked logit less the maximum is -infinity and never NaN.
  float value = -FLT_MAX;

  XB_DEVICE Maximum from_lane(int bit) const { return {shuffle_xor(value, bit)}; }
  XB_DEVICE void merge(Maximum other) { value = fmaxf(value, other.value); }
  XB_DEVICE void across(int lanes) { butterfly(*this, lanes); }
};

// A mean and the squared deviations from it, merged pairwise (Chan, Golub and LeVeque). One pass
// does for both, nothing cancels, and the mean of a constant row is that constant exactly.
struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;

  template <int N>
  XB_DEVICE static Moments of(const Floats<N>& values, bool valid) {
    Floats<N> sums = values;
    XB_UNROLL
    for (int half = N / 2; half > 0; half /= 2) {
      XB_UNROLL
      for (int i = 0; i < half; ++i) sums.at[i] += sums.at[i + half];
    }
    Moments moments{valid ? float{N} : 0.f, sums.at[0] * (1.f / N), 0};
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      const float deviation = values.at[i] - moments.mean;
      moments.squares = fmaf(deviation, deviation, moments.squares);
    }
    return moments;
  }

  XB_DEVICE void merge(const Moments& other) {
    const float total = count + other.count;
    const float share = count == 0 ? 1.f : other.count * reciprocal(total);
    const float step = other.mean - mean;
    squares = fmaf(step * (count * share), step, squares + other.squares);
    mean = fmaf(step, share, mean);
    count = total;
  }

  XB_DEVICE Moments from_lane(int bit) const {
    return {shuffle_xor(count, bit), shuffle_xor(mean, bit), shuffle_xor(squares, bit)};
  }
  XB_DEVICE void across(int lanes) { butterfly(*this, lanes); }
};

constexpr float kLog2E = 1.4426950408889634f;

// exp(x - maximum). Subtracting first keeps large logits exact.
XB_DEVICE float exp_below(float x, float maximum) { return power_of_two((x - maximum) * kLog2E); }

// Softmax's denominator: the sum of exp(x - maximum).
struct alignas(8) Partition {
  float maximum = -FLT_MAX;
  float sum = 0;

  XB_DEVICE void raise_to(float higher) {
    sum *= exp_below(maximum, higher);
    maximum = higher;
  }

  XB_DEVICE void merge(Partition other) {
    raise_to(fmaxf(maximum, other.maximum));
    sum = fmaf(other.sum, exp_below(other.maximum, maximum), sum);
  }

  XB_DEVICE void across(int lanes) {
    Maximum highest{maximum};
    highest.across(lanes);
    raise_to(highest.value);
    Sum total{sum};
    total.across(lanes);
    sum = total.value;
  }
};

}  // namespace xbench::gpu
