// What softmax and softmax_dropout read and write for N neighbouring elements, over any axis.
#pragma once

#include <algorithm>
#include <cmath>

#include "gpu/dispatch.h"
#include "gpu/dropout.h"
#include "gpu/prefetch.h"

namespace xbench::gpu {

template <class T, class Shape>
struct SoftmaxParams {
  // First, to share a cache line with the start of the shape.
  const T* x;
  T* y;
  Shape shape;
  const T* mask;
  T* scores;
  T* probs;
  uint8_t* keep;
  float inverse_divisor;
  DropoutParams dropout;
  PrefetchPlan prefetch_plan;
};

template <class T, class Shape>
SoftmaxParams<T, Shape> softmax_params(const xbench_args& args, const Shape& shape,
                                       const PrefetchPlan& prefetch_plan) {
  const auto threshold =
      static_cast<uint32_t>(std::lround(std::clamp(args.drop, 0.f, 1.f) * 65536));
  const float gain = args.drop < 1 ? 1 / (1 - args.drop) : 0;
  return {static_cast<const T*>(args.x),
          static_cast<T*>(args.y),
          shape,
          static_cast<const T*>(args.mask),
          static_cast<T*>(args.scores),
          static_cast<T*>(args.probs),
          args.keep,
          1 / args.divisor,
          {static_cast<uint32_t*>(args.workspace), args.seed, threshold, gain},
          prefetch_plan};
}

// A kernel either keeps a piece's floats from pass to pass, or converts them again from the loaded
// bits. For 16-bit elements, the second way needs half the registers.
template <class T, int N, bool kDropout>
struct Logits {
  Pack<T, N> x, mask;
  Floats<N> floats;

  // Where `at` is invalid the scores are -infinity, so they do not affect the result.
  template <class Params, class At>
  XB_DEVICE void read(const Params& p, At at) {
    x = load<N>(at.in(p.x), at.valid, kDropout ? 0 : kMinusInfinity<T>);
    if constexpr (kDropout) mask = load<N>(at.in(p.mask), at.valid, kMinusInfinity<T>);
  }

  template <bool kAgain = false, class Params>
  XB_DEVICE Floats<N> scores(const Params& p) {
    Floats<N> v = kAgain ? widen_again(x) : widen(x);
    if constexpr (kDropout) {
      const Floats<N> added = widen(mask);
      XB_UNROLL
      for (int i = 0; i < N; ++i) v.at[i] = fmaf(v.at[i], p.inverse_divisor, added.at[i]);
    }
    return v;
  }

  template <class Params, class At>
  XB_DEVICE static void write_scores(const Params& p, At at, const Floats<N>& v) {
    if constexpr (kDropout) store(at.in(p.scores), at.valid, narrow<T>(v));
  }

  template <class Params, class At>
  XB_DEVICE static void write_probs(const Params& p, At at, Floats<N> v, uint32_t rng_offset) {
    if constexpr (kDropout) {
      store(at.in(p.probs), at.valid, narrow<T>(v));
      uint32_t keep[N];
      random_keep_mask(p.dropout, rng_offset, at.element(), keep);
      store(at.in(p.keep), at.valid, low_bytes(keep));
      XB_UNROLL
      for (int i = 0; i < N; ++i) v.at[i] *= keep[i] ? p.dropout.gain : 0.f;
    }
    store(at.in(p.y), at.valid, narrow<T>(v));
  }
};

}  // namespace xbench::gpu
