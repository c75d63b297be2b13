// What is reduced over a row. Each starts as its identity, and across(lanes) combines each group of
// that many neighbouring lanes: a power of two, or a warp or more for the whole warp. The order is
// fixed, so every lane gets the same bits, and results repeat from launch to launch.
#pragma once

#include <cfloat>

#include "gpu/pack.h"

namespace xbench::gpu {

// For half a warp or less.
template <int kBit = 1, class Statistic>
XB_DEVICE void butterfly(Statistic& statistic, int lanes) {
  if (kBit >= warp_width() / 2 || kBit >= lanes) return;
  statistic.merge(statistic.from_lane(kBit));
  if constexpr (kBit < 16) butterfly<2 * kBit>(statistic, lanes);
}

template <class Statistic>
XB_DEVICE void across_lanes(Statistic& statistic, int lanes) {
  if (lanes < warp_width()) return butterfly(statistic, lanes);
  XB_UNROLL
  for (int bit = 1; bit < warp_width(); bit *= 2) statistic.merge(statistic.from_lane(bit));
}

template <class Statistic>
XB_DEVICE Statistic merged(Statistic (&four)[4]) {
  four[0].merge(four[1]);
  four[2].merge(four[3]);
  four[0].merge(four[2]);
  return four[0];
}

struct Sum {
  float value = 0;

  XB_DEVICE static Sum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Sum from_lane(int bit) const { return {shuffle_xor(value, bit)}; }
  XB_DEVICE void merge(Sum other) { value += other.value; }
  XB_DEVICE void across(int lanes) { across_lanes(*this, lanes); }
};

struct Maximum {
  // Finite, so that a masked logit less the maximum is -infinity and never NaN.
  float value = -FLT_MAX;

  XB_DEVICE static Maximum from_words(const uint32_t* words) { return {as_float(words[0])}; }
  XB_DEVICE Maximum from_lane(int bit) const { return {shuffle_xor(value, bit)}; }
  XB_DEVICE void merge(Maximum other) { value = fmaxf(value, other.value); }
  XB_DEVICE void across(int lanes) {
    if (lanes < warp_width()) return butterfly(*this, lanes);
    value = warp_maximum(value);
  }
};

struct Moments {
  float sum = 0;
  float squares = 0;

  XB_DEVICE static Moments from_words(const uint32_t* words) {
    return {as_float(words[0]), as_float(words[1])};
  }
  XB_DEVICE Moments from_lane(int bit) const {
    return {shuffle_xor(sum, bit), shuffle_xor(squares, bit)};
  }
  XB_DEVICE void merge(Moments other) {
    sum += other.sum;
    squares += other.squares;
  }
  XB_DEVICE void across(int lanes) { across_lanes(*this, lanes); }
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

XB_DEVICE Partition merged(Partition (&four)[4]) {
  Partition all{
      fmaxf(fmaxf(four[0].maximum, four[1].maximum), fmaxf(four[2].maximum, four[3].maximum))};
  XB_UNROLL
  for (Partition one : four) all.sum = fmaf(one.sum, exp_below(one.maximum, all.maximum), all.sum);
  return all;
}

}  // namespace xbench::gpu
