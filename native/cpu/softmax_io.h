// The first and last steps of a softmax: loading the inputs into float32 scratch memory, and
// storing the outputs from it. Only these steps depend on the dtype and on dropout. The steps
// between them are in softmax_rows.h and softmax_columns.h.
#pragma once

#include "cpu/philox.h"
#include "cpu/policy.h"
#include "cpu/vector/exponential.h"

namespace xbench::cpu {
namespace {

// The starting value of a maximum. It is finite, so that masked scores (−∞) give zeros and not NaN.
constexpr float kLowest = -__FLT_MAX__;

struct Softmax {
  const xbench_args& args;
  int64_t element_bytes;
  int threads;
  bool stream;
  const Philox* philox;

  // Writes the scores of `count` elements from `start` to scratch memory. It may write up to one
  // vector past their end.
  void (*load_scores)(const Softmax&, int64_t start, int64_t count, float* scores,
                      bool write_scores);
  // Writes the outputs from exps[i] · factors[i & wrap]. A wrap of 0 repeats one vector.
  void (*store_outputs)(const Softmax&, int64_t start, int64_t count, const float* exps,
                        const float* factors, int64_t wrap);
};

// Prefetches `count` elements of the inputs while the exponentials are computed, when memory would
// otherwise be idle. They start at `first`, or earlier if that would pass the end of the tensor.
struct InputPrefetcher {
  const void* x;
  const void* mask;
  int64_t element_bytes, start;

  InputPrefetcher(const Softmax& job, int64_t first, int64_t count)
      : x(job.args.x),
        mask(job.philox ? job.args.mask : nullptr),
        element_bytes(job.element_bytes),
        start(min_of(first, job.args.rows * job.args.cols * job.args.inner - count)) {}

  XBENCH_INLINE void operator()(int64_t i) const {
    prefetch(x, (start + i) * element_bytes);
    if (mask) prefetch(mask, (start + i) * element_bytes);
  }
};

template <class T, bool kDropout>
void load_scores(const Softmax& job, int64_t start, int64_t count, float* scores,
                 bool write_scores) {
  const T* x = static_cast<const T*>(job.args.x) + start;
  if constexpr (kDropout) {
    const T* mask = static_cast<const T*>(job.args.mask) + start;
    T* out = static_cast<T*>(job.args.scores) + start;
    const float divisor = job.args.divisor, reciprocal = 1 / divisor;
    const bool exact = static_cast<double>(reciprocal) * divisor == 1, stream = job.stream;
    for_each_vector(0, count, {stream, start}, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
      const Floats v = load(x + i, lanes), added = load(mask + i, lanes);
      const Floats score = exact ? multiply_add(v, splat(reciprocal), added) : v / divisor + added;
      store(scores + i, score);
      if (write_scores) store(out + i, score, lanes);
    });
  } else {
    for_each_vector(0, count, {}, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
      store(scores + i, load(x + i, lanes));
    });
  }
}

template <class T, bool kDropout>
void store_outputs(const Softmax& job, int64_t start, int64_t count, const float* exps,
                   const float* factors, int64_t wrap) {
  T* y = static_cast<T*>(job.args.y) + start;
  const Streaming streaming{job.stream, start};
  const auto probability = [=](int64_t i, auto lanes) XBENCH_LAMBDA {
    // Loads only `lanes` elements, because another thread may be writing the scratch memory after
    // them.
    return load(exps + i, lanes) * load(factors + (i & wrap));
  };
  if constexpr (kDropout) {
    T* probs = static_cast<T*>(job.args.probs) + start;
    uint8_t* keep = job.args.keep + start;
    const auto threshold = static_cast<int32_t>(job.args.drop * 65536.0 + 0.5);
    const Floats gain = splat(static_cast<float>(1 / (1.0 - job.args.drop)));
    // Random numbers are generated a few at a time, so that this work overlaps with the stores.
    constexpr int64_t kDraws = 256;
    alignas(64) uint16_t draws[kDraws];
    for (int64_t at = 0, end; at < count; at = end) {
      end = min_of(count, at + kDraws - (job.stream ? (start + at) & 63 : 0));
      job.philox->draw(start + at, end - at, draws);
      const auto kept = [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        return (Ints)(to_high_halves(load_lanes<Shorts>(draws + (i - at), lanes)) >> 16) >=
               threshold;
      };
      // One output at a time: see Streamed.
      for_each_vector(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store(probs + i, probability(i, lanes), lanes);
      });
      for_each_vector(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store(y + i, probability(i, lanes) * (Floats)(kept(i, lanes) & (Ints)gain), lanes);
      });
      for_each_vector(at, end, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
        store_lanes(keep + i, low_bytes((Uints)kept(i, lanes) & 1), lanes);
      });
    }
  } else {
    for_each_vector(0, count, streaming, [&](int64_t i, auto lanes) XBENCH_LAMBDA {
      store(y + i, probability(i, lanes), lanes);
    });
  }
}

}  // namespace
}  // namespace xbench::cpu
