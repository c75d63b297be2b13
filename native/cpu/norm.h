// RMSNorm and LayerNorm in every form: one template, whose parts are switched at compile time.
//
// A row is read from memory once, to compute its moments. The write pass finds the row in the
// cache, and prefetches the next row at the same time, so that reads and writes overlap. With
// kEarlyPrefetch, the moments pass prefetches the first quarter of the next row and the write pass
// the rest.
#pragma once

#include <type_traits>

#include "cpu/policy.h"

namespace xbench::cpu {
namespace {

// The sum and the sum of squares of h − shift.
struct Moments {
  double sum = 0, squares = 0;
};

constexpr int64_t kMaxPrefetchCols = 1 << 18;

// In elements: one row, or 2 KB if rows are too short for a prefetch to arrive in time. It is 0 for
// rows too large to stay in the cache until they are used.
template <class T>
int64_t prefetch_distance(const xbench_args& args, int64_t row) {
  if (args.cols > kMaxPrefetchCols) return 0;
  return min_of(max_of<int64_t>(args.cols, 2048 / sizeof(T)), (args.rows - 1 - row) * args.cols);
}

// h: x, or x + residual.
template <class T, bool kResidual>
struct NormInput {
  static constexpr bool kInPairs = std::is_same_v<T, Bfloat16>;
  const T* x;
  const T* residual;

  NormInput(const xbench_args& args, int64_t row)
      : x(static_cast<const T*>(args.x) + row * args.cols),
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
Moments moments_of(Input h, int64_t begin, int64_t end, float shift, int64_t ahead) {
  // Sums move to float64 after this many elements, so that their error does not grow with the row.
  constexpr int64_t kRun = 512 * kLanes;
  Moments total;
  for (int64_t at = begin; at < end; at += kRun) {
    Floats sums[kAccumulators] = {}, squares[kAccumulators] = {};
    accumulate_vectors<Input::kInPairs>(
        at, min_of(end, at + kRun), [&](int64_t i, auto count, int accumulator) XBENCH_LAMBDA {
          if (kEarlyPrefetch && accumulator == 0) h.fetch(ahead + (i >> 2));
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

// The larger of two magnitudes. They are compared as integers, so that a NaN propagates.
inline Floats max_magnitude(Floats a, Floats b) { return (Ints)a > (Ints)b ? a : b; }

// Processes one row's columns: on this thread alone, or in pieces on several threads.
struct RowSplit {
  static constexpr int kMaxPieces = 256;
  int64_t cols;
  int threads;

  // Calls part(begin, end) for each piece, and passes the results to `take` in order.
  template <class Part, class Take>
  XBENCH_INLINE void for_each_piece(const Part& part, const Take& take) const {
    if (threads == 1) return take(part(0, cols));
    const int64_t width = round_up(ceil_div(cols, min_of(2 * threads, kMaxPieces)), 64);
    const int64_t pieces = ceil_div(cols, width);
    union Slot {
      Slot() {}
      decltype(part(0, 0)) result;
    } slots[kMaxPieces];
    for_each_unit(pieces, threads, 0, [&](int64_t piece, float*) {
      slots[piece].result = part(piece * width, min_of(cols, (piece + 1) * width));
    });
    for (int64_t piece = 0; piece < pieces; ++piece) take(slots[piece].result);
  }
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
Normaliser normaliser_of(Input h, RowSplit split, float eps, int64_t ahead) {
  const int64_t cols = split.cols;
  const double inverse_cols = 1.0 / static_cast<double>(cols);
  // One pass gives the variance without cancellation if the shift is near the mean. The first shift
  // nearly always is. If it is not, the pass is repeated with the mean that it found.
  float shift = kLayerNorm ? first_shift(h, cols) : 0;
  for (int tries = 1;; ++tries) {
    Moments total;
    split.for_each_piece(
        [&](int64_t begin, int64_t end) {
          return shift == 0 ? moments_of<kLayerNorm, false, kEarlyPrefetch>(h, begin, end, 0, ahead)
                            : moments_of<kLayerNorm, kLayerNorm, kEarlyPrefetch>(h, begin, end,
                                                                                 shift, ahead);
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
Normaliser row_normaliser(const xbench_args& args, int64_t row, RowSplit split) {
  return normaliser_of<kLayerNorm, kEarlyPrefetch>(
      NormInput<T, kResidual>(args, row), split, args.eps,
      kEarlyPrefetch ? prefetch_distance<T>(args, row) : 0);
}

// Writes residual_out and y. When quantising, it writes float32 values to `buffer` instead of y,
// and returns their largest magnitude.
template <class T, bool kLayerNorm, bool kResidual, int kQuant, bool kShifted, bool kEarlyPrefetch>
float normalise(const xbench_args& args, int64_t row, int64_t begin, int64_t end, Normaliser by,
                float* buffer, bool stream) {
  const NormInput<T, kResidual> h(args, row);
  const int64_t start = row * args.cols;
  const int64_t ahead = prefetch_distance<T>(args, row);
  const T* weight = static_cast<const T*>(args.weight);
  const T* bias = static_cast<const T*>(args.bias);
  const float* x_scale = args.x_scale;
  T* y = static_cast<T*>(args.y);
  T* residual_out = static_cast<T*>(args.residual_out);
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
    if constexpr (kQuant == XBENCH_QUANT_SMOOTH) v *= load(x_scale + i, count);
    if constexpr (kQuant == XBENCH_QUANT_NONE) {
      store(y + start + i, v, count);
    } else {
      store(buffer + i, v, cached(count));
      largest = max_magnitude(largest, (Floats)((Ints)first_lanes(v, count) & 0x7FFFFFFF));
    }
  };
  // Stores a whole cache line of one output before it starts on the other: see Streamed.
  constexpr int kLine = 64 / sizeof(T);
  const auto write_lines = [&](auto count) XBENCH_LAMBDA {
    constexpr bool kInPairs = NormInput<T, kResidual>::kInPairs;
    constexpr int kPart = kInPairs ? kPair : kLanes;
    for (; begin + kLine <= end; begin += kLine) {
      h.fetch(ahead + (kEarlyPrefetch ? (end + 3 * begin) >> 2 : begin));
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
  if constexpr (kQuant == XBENCH_QUANT_NONE) {
    const auto write_to = [&](int64_t part_end) XBENCH_LAMBDA {
      for (; begin + kLanes <= part_end; begin += kLanes) write(begin, Full{});
      if (begin < part_end) write(begin, static_cast<int>(part_end - begin));
      begin = part_end;
    };
    // For a row shorter than a cache line, this is the only prefetch.
    h.fetch(begin + ahead);
    if (kCanStream && stream) {
      write_to(min_of(end, begin + (-(start + begin) & (kLine - 1))));
      write_lines(Streamed{});
    } else {
      write_lines(Full{});
    }
    write_to(end);
  } else {
    for_each_vector<kCanStream ? kLine : kLanes>(
        begin, end, {stream, start}, write, [&](int64_t i) XBENCH_LAMBDA { h.fetch(i + ahead); });
  }
  return kQuant == XBENCH_QUANT_NONE ? 0 : reduce_lanes<max_magnitude>(largest)[0];
}

// Uses a true division, because the rounding error of a reciprocal would change how exact ties
// round.
inline void quantise(const float* buffer, int8_t* y, int64_t start, int64_t begin, int64_t end,
                     float scale, bool stream) {
  for_each_vector(begin, end, {stream, start}, [&](int64_t i, auto count) XBENCH_LAMBDA {
    store_lanes(y + start + i, low_bytes((Uints)(load(buffer + i, count) / scale + kRoundingBias)),
                count);
  });
}

// The parts that differ from form to form. The rest is compiled once.
struct NormForm {
  Normaliser (*normaliser)(const xbench_args&, int64_t row, RowSplit);
  decltype(&normalise<float, false, false, 0, false, false>) write, write_unshifted;
};

template <class T, bool kLayerNorm, bool kResidual, int kQuant, bool kEarlyPrefetch = false>
NormForm compiled_form() {
  // A separate version without the shift does not help float32, which is memory-bound anyway.
  constexpr bool kShifted = kLayerNorm && (sizeof(T) == 4 || kQuant != XBENCH_QUANT_NONE);
  return {row_normaliser<T, kLayerNorm, kResidual, kEarlyPrefetch>,
          normalise<T, kLayerNorm, kResidual, kQuant, kLayerNorm, kEarlyPrefetch>,
          normalise<T, kLayerNorm, kResidual, kQuant, kShifted, kEarlyPrefetch>};
}

template <class T, bool kLayerNorm, bool kResidual>
NormForm norm_form(const xbench_args& args, bool stream) {
  if (args.quant == XBENCH_QUANT_DYNAMIC)
    return compiled_form<T, kLayerNorm, kResidual, XBENCH_QUANT_DYNAMIC>();
  if (args.quant == XBENCH_QUANT_SMOOTH)
    return compiled_form<T, kLayerNorm, kResidual, XBENCH_QUANT_SMOOTH>();
  // For a row larger than L1, the moments pass takes so long that memory would be idle without a
  // prefetch.
  const bool early = stream && args.cols * sizeof(T) >= (32 << 10) && args.cols <= kMaxPrefetchCols;
  return early ? compiled_form<T, kLayerNorm, kResidual, XBENCH_QUANT_NONE, true>()
               : compiled_form<T, kLayerNorm, kResidual, XBENCH_QUANT_NONE>();
}

inline void norm_row(const xbench_args& args, NormForm form, int64_t row, RowSplit split,
                     float* buffer, bool stream) {
  // The mean of an empty row is NaN.
  const Normaliser by =
      args.cols ? form.normaliser(args, row, split) : Normaliser{0, __builtin_nanf(""), 0};
  if (args.rstd) args.rstd[row] = by.rstd;
  const auto write = by.shift == 0 ? form.write_unshifted : form.write;
  float largest = 0;
  split.for_each_piece(
      [&](int64_t begin, int64_t end) { return write(args, row, begin, end, by, buffer, stream); },
      [&](float piece) { largest = max_magnitude(splat(largest), splat(piece))[0]; });
  if (args.quant == XBENCH_QUANT_NONE) return;

  // A subnormal scale has too few digits to keep the quantised values within ±127.
  const float scale = max_of(largest / 127, __FLT_MIN__);
  args.y_scale[row] = largest == 0 ? 0 : scale;
  split.for_each_piece(
      [&](int64_t begin, int64_t end) {
        quantise(buffer, static_cast<int8_t*>(args.y), row * args.cols, begin, end, scale, stream);
        return true;
      },
      [](bool) {});
}

inline int run_norm(const xbench_args& args, NormForm form, bool stream) {
  const int64_t elements = args.rows * args.cols, buffer_floats = args.quant ? args.cols : 0;
  const int threads = threads_for(elements, 8192, args.threads);
  if (!splits_rows(args.rows, args.cols, threads)) {
    return for_each_unit(args.rows, threads, buffer_floats, [&](int64_t row, float* buffer) {
      norm_row(args, form, row, {args.cols, 1}, buffer, stream);
    });
  }
  float* buffer = scratch(Scratch::kShared, buffer_floats);
  if (!buffer) return ENOMEM;
  const RowSplit split{args.cols, threads_for(args.cols, 8192, threads)};
  for (int64_t row = 0; row < args.rows; ++row) norm_row(args, form, row, split, buffer, stream);
  finish_streaming();
  return XBENCH_OK;
}

template <class T, bool kLayerNorm>
int norm(const xbench_args& args) {
  if (args.inner != 1 || args.quant < XBENCH_QUANT_NONE || args.quant > XBENCH_QUANT_SMOOTH) {
    return args.inner == 0 ? XBENCH_OK : XBENCH_UNSUPPORTED;
  }
  const auto form =
      args.residual ? norm_form<T, kLayerNorm, true> : norm_form<T, kLayerNorm, false>;
  const int64_t bytes = args.rows * args.cols * sizeof(T) * (args.residual ? 4 : 2);
  const bool stream = uses_streaming_stores(args, bytes, args.cols);
  return run_norm(args, form(args, stream), stream);
}

}  // namespace
}  // namespace xbench::cpu
