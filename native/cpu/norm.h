// RMSNorm and LayerNorm in every form: one template, whose parts are switched at compile time.
//
// A row is read from memory once, to compute its moments. The write pass finds the row in the
// cache, and prefetches the next row at the same time, so that reads and writes overlap. With
// kEarlyPrefetch, the moments pass prefetches the first quarter of the next row and the write pass
// the rest.
#pragma once

#include "cpu/norm_quantise.h"
#include "cpu/norm_rows.h"

namespace xbench::cpu {
namespace {

// The sum and the sum of squares of h − shift.
struct Moments {
  double sum = 0, squares = 0;
};

// h: x, or x + residual.
template <class T, bool kResidual>
struct NormInput {
  static constexpr bool kInPairs = std::is_same_v<T, Bfloat16>;
  const T* x;
  const T* residual;

  NormInput(const NormArgs& args, int64_t row)
      : x(static_cast<const T*>(args.x) + row * args.row_stride),
        residual(kResidual ? static_cast<const T*>(args.residual) + row * args.cols : nullptr) {}

  template <class Count>
  XBENCH_INLINE Floats at(int64_t i, Count count) const {
    if constexpr (kResidual) return load(x + i, count) + load(residual + i, count);
    return load(x + i, count);
  }

  XBENCH_INLINE void fetch(int64_t i) const {
    prefetch(x, i * sizeof(T));
    if constexpr (kResidual) prefetch(residual, i * sizeof(T));
  }
};

template <bool kLayerNorm, bool kShifted, bool kEarlyPrefetch, class Input>
Moments moments_of(Input h, int64_t begin, int64_t end, float shift, Input next) {
  Moments total;
  for (int64_t at = begin; at < end; at += kRun) {
    Floats sums[kAccumulators] = {}, squares[kAccumulators] = {};
    accumulate_vectors<Input::kInPairs>(
        at, min_of(end, at + kRun), [&](int64_t i, auto count, int accumulator) XBENCH_LAMBDA {
          if (kEarlyPrefetch && accumulator == 0) next.fetch(i >> 2);
          Floats d = h.at(i, count);
          if constexpr (kShifted) d = first_lanes(d - shift, count);
          if constexpr (kLayerNorm) sums[accumulator] += d;
          squares[accumulator] = multiply_add(d, d, squares[accumulator]);
        });
    if constexpr (kLayerNorm) total.sum += reduce_accumulators<plus>(sums)[0];
    total.squares += reduce_accumulators<plus>(squares)[0];
  }
  return total;
}

// For the rare row whose squares leave float32's range.
template <class Input>
__attribute__((cold)) Moments moments_in_float64(Input h, int64_t cols, float shift) {
  Moments total;
  for (int64_t i = 0; i < cols; ++i) {
    const double d = static_cast<double>(h.at(i, 1)[0]) - shift;
    total.sum += d;
    total.squares += d * d;
  }
  return total;
}

// The normalised h is (h − shift) · rstd + offset. The mean is split between shift and offset,
// which keeps more digits than one float could.
struct Normaliser {
  float shift, rstd, offset;
};

// The first estimate of the mean. It is zero, which saves a subtraction in each pass, unless the
// mean of the first vector is far from zero.
template <class Input>
float first_shift(Input h, int64_t cols) {
  if (cols < kLanes) return h.at(0, 1)[0];
  const Floats first = h.at(0, Full{});
  const float mean = reduce_lanes<plus>(first * (1.0f / kLanes))[0];
  const float squares = reduce_lanes<plus>((first - mean) * (first - mean))[0];
  return kLanes * mean * mean >= 2 * squares ? mean : 0;
}

template <bool kLayerNorm, bool kEarlyPrefetch, class Input>
Normaliser normaliser_of(Input h, RowSplit split, float eps, Input next) {
  const int64_t cols = split.cols;
  const double inverse_cols = 1.0 / static_cast<double>(cols);
  // One pass gives the variance without cancellation if the shift is near the mean. The first shift
  // nearly always is. If it is not, the pass is repeated with the mean that it found.
  float shift = kLayerNorm ? first_shift(h, cols) : 0;
  for (int tries = 1;; ++tries) {
    Moments total;
    split.for_each_piece(
        [&](int64_t begin, int64_t end) {
          return shift == 0 ? moments_of<kLayerNorm, false, kEarlyPrefetch>(h, begin, end, 0, next)
                            : moments_of<kLayerNorm, kLayerNorm, kEarlyPrefetch>(h, begin, end,
                                                                                 shift, next);
        },
        [&](Moments piece) { total = {total.sum + piece.sum, total.squares + piece.squares}; });
    if (total.squares > 1e38 || total.squares * inverse_cols + eps < 1e-30) {
      total = moments_in_float64(h, cols, shift);
    }
    const double mean = kLayerNorm ? total.sum * inverse_cols : 0;
    const double variance = max_of(total.squares * inverse_cols - mean * mean, 0.0);
    if (mean * mean > variance && tries < 3) {
      shift = static_cast<float>(shift + mean);
      continue;
    }
    const double rstd = 1 / __builtin_sqrt(variance + eps);
    return {shift, static_cast<float>(rstd), static_cast<float>(-mean * rstd)};
  }
}

template <class T, bool kLayerNorm, bool kResidual, bool kEarlyPrefetch>
Normaliser row_normaliser(const NormArgs& args, int64_t row, RowSplit split) {
  const NormInput<T, kResidual> h(args, row), next(args, args.row_to_prefetch(row));
  return normaliser_of<kLayerNorm, kEarlyPrefetch>(h, split, args.eps, kEarlyPrefetch ? next : h);
}

// Writes residual_out and y. When quantising, it writes float32 values to `buffer` instead of y,
// and returns their largest magnitude. W is the type of the weight and the bias.
template <class T, class W, bool kLayerNorm, bool kResidual, bool kQuantised, bool kShifted,
          bool kEarlyPrefetch>
float normalise(const NormArgs& args, int64_t row, int64_t begin, int64_t end, Normaliser by,
                float* buffer) {
  const NormInput<T, kResidual> h(args, row), next(args, args.row_to_prefetch(row));
  const int64_t start = row * args.cols;
  const bool stream = args.stream;
  const W* weight = static_cast<const W*>(args.weight);
  const W* bias = static_cast<const W*>(args.bias);
  const float* x_scale = args.quant == XBENCH_QUANT_SMOOTH ? args.x_scale : nullptr;
  T* y = static_cast<T*>(args.y);
  T* residual_out = static_cast<T*>(args.residual_out);
  // Short float32 rows wait for the lines that they store to, unless these are prefetched too.
  const bool fetches_outputs = sizeof(T) == 4 && !stream && args.cols < 1024;
  const auto fetch_outputs = [&, at = args.row_to_prefetch(row) * args.cols](int64_t i)
                                 XBENCH_LAMBDA {
                                   if (!fetches_outputs) return;
                                   prefetch(y, (at + i) * (kQuantised ? 1 : sizeof(T)));
                                   if constexpr (kResidual)
                                     prefetch(residual_out, (at + i) * sizeof(T));
                                 };
  Floats largest{};
  const auto result = [&](Floats v, int64_t i, auto count) XBENCH_LAMBDA {
    if constexpr (kLayerNorm) {
      v = multiply_add(kShifted ? v - by.shift : v, splat(by.rstd), splat(by.offset));
      return multiply_add(v, load(weight + i, count), load(bias + i, count));
    } else {
      return v * by.rstd * load(weight + i, count);
    }
  };
  const auto write = [&](int64_t i, auto count) XBENCH_LAMBDA {
    Floats v = h.at(i, count);
    if constexpr (kResidual) store(residual_out + start + i, v, count);
    v = result(v, i, count);
    if constexpr (!kQuantised) {
      store(y + start + i, v, count);
    } else {
      if (x_scale) v *= load(x_scale + i, count);
      store(buffer + i, v, cached(count));
      largest = max_magnitude(largest, magnitude(first_lanes(v, count)));
    }
  };
  // Stores a whole cache line of one output before it starts on the other: see Streamed.
  constexpr int kLine = 64 / sizeof(T);
  const auto write_lines = [&](auto count) XBENCH_LAMBDA {
    // Splitting float32 weights into even and odd ones would cost more than pairs save.
    constexpr bool kInPairs = NormInput<T, kResidual>::kInPairs && std::is_same_v<T, W>;
    constexpr int kPart = kInPairs ? kPair : kLanes;
    for (; begin + kLine <= end; begin += kLine) {
      next.fetch(kEarlyPrefetch ? (end + 3 * begin) >> 2 : begin);
      if constexpr (std::is_same_v<decltype(count), Full>) fetch_outputs(begin);
      Floats sums[kLine / kPart], results[kLine / kPart];
#pragma GCC unroll 8
      for (int k = 0; k < kLine / kPart; ++k) {
        const int64_t i = begin + k * kPart;
        if constexpr (kInPairs) {
          const Floats even = h.at(i, Even{}), odd = h.at(i, Odd{});
          sums[k] = narrow_pair(even, odd);
          results[k] = narrow_pair(result(even, i, Even{}), result(odd, i, Odd{}));
        } else {
          results[k] = result(sums[k] = h.at(i, Full{}), i, Full{});
        }
      }
      const auto store_line = [&](T* to, const auto& parts) XBENCH_LAMBDA {
#pragma GCC unroll 8
        for (int k = 0; k < kLine / kPart; ++k) {
          kInPairs ? store_lanes(to + k * kPart, parts[k], count)
                   : store(to + k * kPart, parts[k], count);
        }
      };
      if constexpr (kResidual) store_line(residual_out + start + begin, sums);
      store_line(y + start + begin, results);
    }
  };
  if constexpr (!kQuantised) {
    const auto write_to = [&](int64_t part_end) XBENCH_LAMBDA {
      for (; begin + kLanes <= part_end; begin += kLanes) write(begin, Full{});
      if (begin < part_end) write(begin, static_cast<int>(part_end - begin));
      begin = part_end;
    };
    // For a row shorter than a cache line, this is the only prefetch.
    next.fetch(begin);
    if (kCanStream && stream) {
      write_to(min_of(end, begin + (-(start + begin) & (kLine - 1))));
      write_lines(Streamed{});
    } else {
      write_lines(Full{});
    }
    if (begin < end) next.fetch(end - 1);
    write_to(end);
  } else {
    for_each_vector<kCanStream ? kLine : kLanes>(begin, end, {stream, start}, write,
                                                 [&](int64_t i) XBENCH_LAMBDA {
                                                   next.fetch(i);
                                                   fetch_outputs(i);
                                                 });
  }
  return kQuantised ? reduce_lanes<max_magnitude>(largest)[0] : 0;
}

// The parts that differ from form to form. The rest is compiled once.
struct NormForm {
  Normaliser (*normaliser)(const NormArgs&, int64_t row, RowSplit);
  decltype(&normalise<float, float, false, false, false, false, false>) write, write_unshifted;
};

template <class T, class W, bool kLayerNorm, bool kResidual, bool kQuantised,
          bool kEarlyPrefetch = false>
NormForm compiled_form() {
  // A separate version without the shift does not help float32, which is memory-bound anyway.
  constexpr bool kShifted = kLayerNorm && (sizeof(W) == 4 || kQuantised);
  return {row_normaliser<T, kLayerNorm, kResidual, kEarlyPrefetch>,
          normalise<T, W, kLayerNorm, kResidual, kQuantised, kLayerNorm, kEarlyPrefetch>,
          normalise<T, W, kLayerNorm, kResidual, kQuantised, kShifted, kEarlyPrefetch>};
}

template <class T, class W, bool kLayerNorm, bool kResidual>
NormForm norm_form(const NormArgs& args) {
  if (args.quant) return compiled_form<T, W, kLayerNorm, kResidual, true>();
  if constexpr (std::is_same_v<T, W>) {
    // For a row larger than L1, the moments pass takes so long that memory would be idle without a
    // prefetch.
    if (args.stream && args.cols * sizeof(T) >= (32 << 10) && args.rows_ahead) {
      return compiled_form<T, W, kLayerNorm, kResidual, false, true>();
    }
  }
  return compiled_form<T, W, kLayerNorm, kResidual, false>();
}

template <class T, class W, bool kLayerNorm>
NormForm norm_form(const NormArgs& args) {
  return args.residual ? norm_form<T, W, kLayerNorm, true>(args)
                       : norm_form<T, W, kLayerNorm, false>(args);
}

XBENCH_INLINE Normaliser measure_row(const NormArgs& args, const NormForm& form, int64_t row,
                                     RowSplit split) {
  // The mean of an empty row is NaN.
  return args.cols ? form.normaliser(args, row, split) : Normaliser{0, __builtin_nanf(""), 0};
}

XBENCH_INLINE void write_row(const NormArgs& args, const NormForm& form, int64_t row,
                             RowSplit split, Normaliser by, float* buffer) {
  if (args.rstd) args.rstd[row] = by.rstd;
  const auto write = by.shift == 0 ? form.write_unshifted : form.write;
  float largest = 0;
  split.for_each_piece(
      [&](int64_t begin, int64_t end) { return write(args, row, begin, end, by, buffer); },
      [&](float piece) { largest = max_magnitude(splat(largest), splat(piece))[0]; });
  if (args.quant == XBENCH_QUANT_NONE) return;
  const auto quantise = args.quant_dtype == XBENCH_INT8 ? quantise_row<Int8> : quantise_row<Fp8>;
  quantise(args, row, split, buffer, largest);
}

inline int run_norm(const NormArgs& args, int64_t row_bytes, NormForm form) {
  const int64_t elements = args.rows * args.cols, buffer_floats = args.quant ? args.cols : 0;
  const int threads = threads_for(elements, kNormElementsPerThread, args.threads);
  if (!splits_rows(args.rows, args.cols, threads)) {
    // A short row's normaliser is one long chain of dependent steps. Those of a batch overlap.
    // Longer rows lose more by the pause in their prefetches.
    constexpr int64_t kBatch = 4;
    const bool batched = row_bytes <= 256;
    const int64_t batch = batched ? kBatch : 1,
                  units = batched ? ceil_div(args.rows, kBatch) : args.rows;
    const RowSplit whole{args.cols, 1};
    return for_each_unit(units, threads, buffer_floats, [&](int64_t unit, float* buffer) {
      const int64_t first = unit * batch, count = min_of(batch, args.rows - first);
      Normaliser by[kBatch];
      for (int64_t i = 0; i < count; ++i) by[i] = measure_row(args, form, first + i, whole);
      for (int64_t i = 0; i < count; ++i) write_row(args, form, first + i, whole, by[i], buffer);
    });
  }
  float* buffer = scratch(Scratch::kShared, buffer_floats);
  if (!buffer) return ENOMEM;
  const RowSplit split{args.cols, threads_for(args.cols, kNormElementsPerThread, threads)};
  for (int64_t row = 0; row < args.rows; ++row) {
    write_row(args, form, row, split, measure_row(args, form, row, split), buffer);
  }
  finish_streaming();
  return XBENCH_OK;
}

template <class T, bool kLayerNorm>
int norm(const xbench_args& given) {
  if (given.inner != 1 || !knows_quantisation(given)) {
    return given.inner == 0 ? XBENCH_OK : XBENCH_UNSUPPORTED;
  }
  NormArgs args(given, sizeof(T));
  const int64_t bytes = args.rows * args.cols * sizeof(T) * (args.residual ? 4 : 2);
  args.stream = uses_streaming_stores(args, bytes, args.cols);
  if (args.weight_offset == 0 && (!args.float32_weights || sizeof(T) == 4)) {
    return run_norm(args, args.cols * sizeof(T), norm_form<T, T, kLayerNorm>(args));
  }
  // The offset is added once, here, and every other form of weight then shares one kernel.
  float* weight = scratch(Scratch::kWeights, (kLayerNorm ? 2 : 1) * padded(args.cols));
  if (!weight) return ENOMEM;
  widen_weights<T>(args, args.weight, args.weight_offset, weight);
  args.weight = weight;
  if constexpr (kLayerNorm) {
    float* bias = weight + padded(args.cols);
    widen_weights<T>(args, args.bias, 0, bias);
    args.bias = bias;
  }
  return run_norm(args, args.cols * sizeof(T), norm_form<T, float, kLayerNorm>(args));
}

}  // namespace
}  // namespace xbench::cpu
