// The statistics that are reduced over a row. Each starts as the identity of its reduction. The
// order of merging is fixed, so every lane gets the same bits, and results repeat from launch to
// launch.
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
XB_DEVICE void butterfly_reduce(Statistic& statistic, int from, int to) {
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
XB_DEVICE void warp_reduce(Statistic& statistic) {
  butterfly_reduce(statistic, 1, warp_width());
}

// Merges each set of `lanes` neighbouring lanes. `lanes` is a power of two, or at least the warp
// width to merge the whole warp.
template <class Statistic>
XB_DEVICE void lanes_reduce(Statistic& statistic, int lanes) {
  if (lanes >= warp_width()) return warp_reduce(statistic);
  XB_UNROLL
  for (int bit = 1; bit < warp_width() / 2; bit *= 4) {
    if (2 * bit < lanes) {
      butterfly_reduce(statistic, bit, 4 * bit);
    } else if (bit < lanes) {
      butterfly_reduce(statistic, bit, 2 * bit);
    }
  }
}

// Adding -0, unlike +0, never changes a value, so the compiler can remove a sum's first addition.
constexpr float kSumIdentity = -0.f;

struct Sum {
  float value = kSumIdentity;

  XB_DEVICE static Sum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Sum from_lane(int bits) const { return {shuffle_xor(value, bits)}; }
  XB_DEVICE void merge(Sum other) { value += other.value; }
};

struct Maximum {
  // Finite, so that a masked logit minus the maximum is -infinity and never NaN.
  float value = -FLT_MAX;

  XB_DEVICE static Maximum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Maximum from_lane(int bits) const { return {shuffle_xor(value, bits)}; }
  XB_DEVICE void merge(Maximum other) { value = fmaxf(value, other.value); }
};

XB_DEVICE void warp_reduce(Maximum& highest) { highest.value = warp_maximum(highest.value); }

struct Moments {
  float sum = kSumIdentity;
  float squares = kSumIdentity;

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

// A sum of squares and a largest magnitude, which is never NaN.
struct SquaresAndLargest {
  Sum squares;
  Maximum largest{0};

  XB_DEVICE static SquaresAndLargest from_words(const uint32_t* words) {
    return {Sum::from_words(words), Maximum::from_words(words + 1)};
  }
  XB_DEVICE SquaresAndLargest from_lane(int bits) const {
    return {squares.from_lane(bits), largest.from_lane(bits)};
  }
  XB_DEVICE void merge(SquaresAndLargest other) {
    squares.merge(other.squares);
    largest.merge(other.largest);
  }
};

XB_DEVICE void warp_reduce(SquaresAndLargest& both) {
  warp_reduce(both.largest);
  warp_reduce(both.squares);
}

constexpr float kLog2E = 1.4426950408889634f;

// exp(x - maximum). Subtracting first keeps large logits exact.
XB_DEVICE float exp_minus_max(float x, float maximum) { return fast_exp2((x - maximum) * kLog2E); }

// A maximum, and softmax's denominator relative to it: the sum of exp(x - maximum).
struct alignas(8) MaxAndSum {
  float maximum = -FLT_MAX;
  float sum = 0;

  XB_DEVICE static MaxAndSum from_words(const uint32_t* words) {
    return {as_float(words[0]), as_float(words[1])};
  }

  // The sum relative to another maximum. If that maximum is much lower the sum overflows to
  // infinity, which correctly makes the probabilities computed from it zero.
  XB_DEVICE Sum sum_relative_to(float other) const { return {sum * exp_minus_max(maximum, other)}; }

  XB_DEVICE void rescale_to(float higher) {
    sum *= exp_minus_max(maximum, higher);
    maximum = higher;
  }

  XB_DEVICE void merge(MaxAndSum other) {
    rescale_to(fmaxf(maximum, other.maximum));
    sum = fmaf(other.sum, exp_minus_max(other.maximum, maximum), sum);
  }
};

// Replaces a finished sum by its reciprocal.
XB_DEVICE MaxAndSum inverted(MaxAndSum total) { return {total.maximum, reciprocal(total.sum)}; }

// Finds the highest maximum first, so that each sum is rescaled once. `across` merges lanes.
template <int kCount, class Across>
XB_DEVICE MaxAndSum merge_rescaled(const MaxAndSum (&own)[kCount], Across across) {
  Maximum highest{own[0].maximum};
  XB_UNROLL
  for (int i = 1; i < kCount; ++i) highest.merge({own[i].maximum});
  across(highest);
  Sum total{own[0].sum * exp_minus_max(own[0].maximum, highest.value)};
  XB_UNROLL
  for (int i = 1; i < kCount; ++i) {
    total.value = fmaf(own[i].sum, exp_minus_max(own[i].maximum, highest.value), total.value);
  }
  across(total);
  return {highest.value, total.value};
}

XB_DEVICE void lanes_reduce(MaxAndSum& stats, int lanes) {
  stats = merge_rescaled({stats}, [&](auto& statistic) { lanes_reduce(statistic, lanes); });
}

XB_DEVICE void warp_reduce(MaxAndSum& stats) { lanes_reduce(stats, warp_width()); }

}  // namespace xbench::gpu
