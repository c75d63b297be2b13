// The two ends of a softmax: tensors into float32 scratch, and scratch into the outputs. Only these
// know the dtype and the dropout. What lies between is in softmax_rows.h and softmax_columns.h.
#pragma once

#include "cpu/philox.h"
#include "cpu/policy.h"
#include "cpu/vector/exponential.h"

namespace xbench::cpu {
namespace {

// A masked row's maximum is raised to this, so that its −∞ give zeros rather than NaN.
constexpr float kLowest = -__FLT_MAX__;

struct Softmax {
  const xbench_args& args;
  int64_t element_bytes;
  int threads;
  bool stream;
  const Philox* philox;

  // Puts the scores of `count` elements from `start` in scratch, and up to a vector more.
  void (*stage)(const Softmax&, int64_t start, int64_t count, float* scores, bool write_scores);
  // Writes the outputs from exps[i] · factors[i & wrap]. A wrap of 0 repeats one vector.
  void (*emit)(const Softmax&, int64_t start, int64_t count, const float* exps,
               const float* factors, int64_t wrap);
};

// Prefetches `count` elements of the inputs while the exponentials, which leave memory idle, are
// computed. They run from `first`, or are the last ones.
struct Lookahead {
  const void* x;
  const void* mask;
  int64_t element_bytes, start;

  Lookahead(const Softmax& job, int64_t first, int64_t count)
      : x(job.args.x),
        mask(job.philox ? job.args.mask : nullptr),
        element_bytes(job.element_bytes),
        start(lesser(first, job.args.rows * job.args.cols * job.args.inner - count)) {}

  XBENCH_INLINE void operator()(int64_t i) const {
    prefetch(x, (start + i) * element_bytes);
    if (mask) prefetch(mask, (start + i) * element_bytes);
  }
};

template <class T, bool kDropout>
void stage(const Softmax& job, int64_t start, int64_t count, float* scores, bool write_scores) {
  const T* x = static_cast<const T*>(job.args.x) + start;
  if constexpr (kDropout) {
    const T* mask = static_cast<const T*>(job.args.mask) + start;
    T* out = static_cast<T*>(job.args.scores) + start;
    const float divisor = job.args.divisor, reciprocal = 1 / divisor;
    const bool exact = static_cast<double>(reciprocal) * divisor == 1, stream = job.stream;
    sweep(0, count, {stream, start}, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
      const Floats v = load(x + i, lanes), added = load(mask + i, lanes);
      const Floats score = exact ? multiply_add(v, splat(reciprocal), added) : v / divisor + added;
      store(scores + i, score);
      if (write_scores) store(out + i, score, lanes);
    });
  } else {
    sweep(0, count, {},
          [&](int64_t i, auto lanes) XBENCH_LAMBDA { store(scores + i, load(x + i, lanes)); });
  }
}

template <class T, bool kDropout>
void emit(const Softmax& job, int64_t start, int64_t count, const float* exps, const float* factors,
          int64_t wrap) {
  T* y = static_cast<T*>(job.args.y) + start;
  const Streaming streaming{job.stream, start};
  const auto probability = [=](int64_t i, auto lanes) XBENCH_LAMBDA {
    // Past a partial vector lies scratch that another thread may be writing.
    return load(exps + i, lanes) * load(factors + (i & wrap));
  };
  if constexpr (kDropout) {
    T* probs = static_cast<T*>(job.args.probs) + start;
    uint8_t* keep = job.args.keep + start;
    const auto threshold = static_cast<int32_t>(job.args.drop * 65536.0 + 0.5);
    const Floats gain = splat(static_cast<float>(1 / (1.0 - job.args.drop)));
    // Draws are made a few at a time, so that making them overlaps with the stores.
    constexpr int64_t kDraws = 256;
    alignas(64) uint16_t draws[kDraws];
    for (int64_t at = 0, end; at < count; at = end) {
      end = lesser(count, at + kDraws - (job.stream ? (start + at) & 63 : 0));
      job.philox->draw(start + at, end - at, draws);
      const auto kept = [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        return (Ints)(to_high_halves(load_lanes<Shorts>(draws + (i - at), lanes)) >> 16) >=
               threshold;
      };
      // One output at a time: see Streamed.
      sweep(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store(probs + i, probability(i, lanes), lanes);
      });
      sweep(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store(y + i, probability(i, lanes) * (Floats)(kept(i, lanes) & (Ints)gain), lanes);
      });
      sweep(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store_lanes(keep + i, low_bytes((Words)kept(i, lanes) & 1), lanes);
      });
    }
  } else {
    sweep(0, count, streaming,
          [&](int64_t i, auto lanes) XBENCH_LAMBDA { store(y + i, probability(i, lanes), lanes); });
  }
}

}  // namespace
}  // namespace xbench::cpu
