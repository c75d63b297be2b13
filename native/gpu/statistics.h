// What is reduced over a row. Each starts as its identity. The order of merging is fixed, so every
// lane gets the same bits, and results repeat from launch to launch.
#pragma once

#include <cfloat>

#include "gpu/pack.h"

namespace xbench::gpu {

template <class Statistic>
XB_DEVICE Statistic merged(Statistic (&four)[4]) {
  four[0].merge(four[1]);
  four[2].merge(four[3]);
  four[0].merge(four[2]);
  return four[0];
}

// Merges the lanes whose numbers differ only in the bits from `from` up to `to`, which are powers
// of two known at compile time. Three shuffles at once take hardly longer than one.
template <class Statistic>
XB_DEVICE void across_bits(Statistic& statistic, int from, int to) {
  XB_UNROLL
  for (int bit = from; bit < to; bit *= 4) {
    if (2 * bit == to) {
      statistic.merge(statistic.from_lane(bit));
    } else {
      Statistic four[4] = {statistic, statistic.from_lane(bit), statistic.from_lane(2 * bit),
                           statistic.from_lane(3 * bit)};
      statistic = merged(four);
    }
  }
}

template <class Statistic>
XB_DEVICE void across_warp(Statistic& statistic) {
  across_bits(statistic, 1, warp_width());
}

// Merges each group of that many neighbouring lanes: a power of two, or a warp or more for them
// all.
template <class Statistic>
XB_DEVICE void across_lanes(Statistic& statistic, int lanes) {
  if (lanes >= warp_width()) return across_warp(statistic);
  XB_UNROLL
  for (int bit = 1; bit < warp_width() / 2; bit *= 4) {
    if (2 * bit < lanes) {
      across_bits(statistic, bit, 4 * bit);
    } else if (bit < lanes) {
      across_bits(statistic, bit, 2 * bit);
    }
  }
}

// Unlike +0, adding this changes nothing, so the compiler leaves a sum's first addition out.
constexpr float kNothing = -0.f;

struct Sum {
  float value = kNothing;

  XB_DEVICE static Sum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Sum from_lane(int bits) const { return {shuffle_xor(value, bits)}; }
  XB_DEVICE void merge(Sum other) { value += other.value; }
};

struct Maximum {
  // Finite, so that a masked logit less the maximum is -infinity and never NaN.
  float value = -FLT_MAX;

  XB_DEVICE static Maximum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Maximum from_lane(int bits) const { return {shuffle_xor(value, bits)}; }
  XB_DEVICE void merge(Maximum other) { value = fmaxf(value, other.value); }
};

XB_DEVICE void across_warp(Maximum& highest) { highest.value = warp_maximum(highest.value); }

struct Moments {
  float sum = kNothing;
  float squares = kNothing;

  XB_DEVICE static Moments from_words(const uint32_t* words) {
    return {as_float(words[0]), as_float(words[1])};
  }
  XB_DEVICE Moments from_lane(int bits) const {
    return {shuffle_xor(sum, bits), shuffle_xor(squares, bits)};
  }
  XB_DEVICE void merge(Moments other) {
    sum += other.sum;
    squares += other.squares;
  }
};

constexpr float kLog2E = 1.4426950408889634f;

// exp(x - maximum). Subtracting first keeps large logits exact.
XB_DEVICE float exp_below(float x, float maximum) { return power_of_two((x - maximum) * kLog2E); }

// Softmax's denominator: the sum of exp(x - maximum).
struct alignas(8) Partition {
  float maximum = -FLT_MAX;
  float sum = 0;

  XB_DEVICE static Partition from_words(const uint32_t* words) {
    return {as_float(words[0]), as_float(words[1])};
  }

  // The sum as it would be against another maximum. Against a far lower one it is infinite, which
  // rightly makes that one's probabilities zero.
  XB_DEVICE Sum against(float other) const { return {sum * exp_below(maximum, other)}; }

  XB_DEVICE void raise_to(float higher) {
    sum *= exp_below(maximum, higher);
    maximum = higher;
  }

  XB_DEVICE void merge(Partition other) {
    raise_to(fmaxf(maximum, other.maximum));
    sum = fmaf(other.sum, exp_below(other.maximum, maximum), sum);
  }
};

// Once it is complete, a partition holds the reciprocal of its sum.
XB_DEVICE Partition inverted(Partition total) { return {total.maximum, reciprocal(total.sum)}; }

// Finds the highest maximum first, so that each sum is rescaled once. `across` merges lanes.
template <int kCount, class Across>
XB_DEVICE Partition joined(const Partition (&own)[kCount], Across across) {
  Maximum highest{own[0].maximum};
  XB_UNROLL
  for (int i = 1; i < kCount; ++i) highest.merge({own[i].maximum});
  across(highest);
  Sum total{own[0].sum * exp_below(own[0].maximum, highest.value)};
  XB_UNROLL
  for (int i = 1; i < kCount; ++i) {
    total.value = fmaf(own[i].sum, exp_below(own[i].maximum, highest.value), total.value);
  }
  across(total);
  return {highest.value, total.value};
}

XB_DEVICE void across_lanes(Partition& partition, int lanes) {
  partition = joined({partition}, [&](auto& statistic) { across_lanes(statistic, lanes); });
}

XB_DEVICE void across_warp(Partition& partition) { across_lanes(partition, warp_width()); }

}  // namespace xbench::gpu
