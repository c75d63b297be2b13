// The last pass of a quantised norm: from a row of float32 values to its codes and scales.
#pragma once

#include "cpu/norm_rows.h"

namespace xbench::cpu {
namespace {

XBENCH_INLINE Floats magnitude(Floats v) { return (Floats)((Ints)v & 0x7FFFFFFF); }

// The larger of two magnitudes. They are compared as integers, so that a NaN propagates.
inline Floats max_magnitude(Floats a, Floats b) {
  return (Floats)((Ints)a > (Ints)b ? (Ints)a : (Ints)b);
}

// A kind of code. `encode` rounds to nearest even, saturates, and leaves a code in the low byte of
// each lane.
struct Int8 {
  static constexpr float kLargest = 127;

  static XBENCH_INLINE Uints encode(Floats v) {
    return (Uints)(min_lanes(splat(kLargest), max_lanes(splat(-kLargest), v)) + kRoundingBias);
  }
};

// e4m3fn: 3 bits of mantissa, normal from 2^-6, and NaN in the place of 480.
struct Fp8 {
  static constexpr float kLargest = 448;

  static XBENCH_INLINE Uints encode(Floats v) {
    // Only a NaN passes the first limit. As an integer it is above the second.
    const Ints nan = (Ints)splat(480), limited = (Ints)min_lanes(splat(kLargest), magnitude(v));
    const Ints size = limited < nan ? limited : nan;
    const Ints power = (Ints)max_lanes((Floats)(size & 0x7F800000), splat(0x1p-6f));
    // The last bit of power · 2^20 is worth one fp8 step. So adding it does the rounding, and
    // leaves the number of steps in the low bits. The code is that number + 8 · (power's exponent
    // field − 121), and 56 is −8 · 121 modulo 256.
    const Uints steps = (Uints)((Floats)size + (Floats)(power + ((20 << 23) + 56)));
    return (steps + ((Uints)power >> 20)) | ((Uints)v >> 24 & 0x80);
  }
};

inline bool knows_quantisation(const xbench_args& args) {
  if (args.quant == XBENCH_QUANT_NONE) return true;
  if (args.quant < XBENCH_QUANT_NONE || args.quant > XBENCH_QUANT_GROUP) return false;
  if (args.quant_dtype != XBENCH_INT8 && args.quant_dtype != XBENCH_FP8_E4M3) return false;
  if (args.quant != XBENCH_QUANT_GROUP) return true;
  return args.group >= 16 && (args.group & (args.group - 1)) == 0 && args.cols % args.group == 0;
}

// A subnormal scale has too few digits to keep the values within the codes' range.
XBENCH_INLINE float normal_scale(float scale) { return max_of(scale, __FLT_MIN__); }

template <class Code>
XBENCH_INLINE float scale_for(float largest) {
  return largest == 0 ? 0 : normal_scale(largest / Code::kLargest);
}

// Uses a true division, because the rounding error of a reciprocal would change how exact ties
// round.
template <class Code>
XBENCH_INLINE void quantise(const NormArgs& args, int64_t row, int64_t begin, int64_t end,
                            const float* buffer, float scale) {
  const int64_t start = row * args.cols;
  uint8_t* y = static_cast<uint8_t*>(args.y) + start;
  for_each_vector(begin, end, {args.stream, start}, [&](int64_t i, auto count) XBENCH_LAMBDA {
    store_lanes(y + i, low_bytes(Code::encode(load(buffer + i, count) / scale)), count);
  });
}

// All the scales come first, so that no group's codes wait for its reduction and division.
template <class Code>
void quantise_groups(const NormArgs& args, int64_t row, int64_t begin, int64_t end,
                     const float* buffer) {
  const int64_t group = args.group;
  float* const first = args.y_scale + ((row * args.cols + begin) >> __builtin_ctz(args.group));
  float* scale = first;
  for (int64_t at = begin; at < end; at += group) {
    Floats largest{};
#pragma GCC unroll 4
    for (int64_t i = at; i < at + group; i += kLanes) {
      largest = max_magnitude(largest, magnitude(load(buffer + i)));
    }
    *scale++ = scale_for<Code>(reduce_lanes<max_magnitude>(largest)[0]);
  }
  scale = first;
  for (int64_t at = begin; at < end; at += group) {
    quantise<Code>(args, row, at, at + group, buffer, normal_scale(*scale++));
  }
}

// `largest` is the largest magnitude in `buffer`.
template <class Code>
void quantise_row(const NormArgs& args, int64_t row, RowSplit split, const float* buffer,
                  float largest) {
  if (args.quant == XBENCH_QUANT_GROUP) {
    split.multiple = max_of(split.multiple, args.group);
    return split.for_each_piece(
        [&](int64_t begin, int64_t end) { quantise_groups<Code>(args, row, begin, end, buffer); });
  }
  const bool given = args.quant == XBENCH_QUANT_STATIC;
  if (!given) args.y_scale[row] = scale_for<Code>(largest);
  const float scale = given ? *args.scale : normal_scale(args.y_scale[row]);
  split.for_each_piece(
      [&](int64_t begin, int64_t end) { quantise<Code>(args, row, begin, end, buffer, scale); });
}

}  // namespace
}  // namespace xbench::cpu
