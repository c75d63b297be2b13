// RMSNorm and LayerNorm in every form: one skeleton, with its parts switched at compile time.
//
// A row is read from memory once, for its moments. The pass that writes it finds it in the cache,
// and meanwhile prefetches the next row, so that reading and writing overlap. With kEarly, the
// moments prefetch that row's first quarter, and leave the write only the rest.
#pragma once

#include <type_traits>

#include "cpu/policy.h"

namespace xbench::cpu {
namespace {

// Of h − shift.
struct Moments {
  double sum = 0, squares = 0;
};

constexpr int64_t kWidestPrefetched = 1 << 18;

// The next row, unless that is too near to arrive in time, or too large to wait in the cache.
template <class T>
int64_t prefetch_distance(const xbench_args& args, int64_t row) {
  if (args.cols > kWidestPrefetched) return 0;
  return lesser(greater<int64_t>(args.cols, 2048 / sizeof(T)), (args.rows - 1 - row) * args.cols);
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

template <bool kCentred, bool kShifted, bool kEarly, class Input>
Moments moments_of(Input h, int64_t begin, int64_t end, float shift, int64_t ahead) {
  // float32 sums only run this far, so their error does not grow with the row.
  constexpr int64_t kRun = 512 * kLanes;
  Moments total;
  for (int64_t at = begin; at < end; at += kRun) {
    Floats sums[kChains] = {}, squares[kChains] = {};
    sweep_in_chains<Input::kInPairs>(at, lesser(end, at + kRun),
                                     [&](int64_t i, auto count, int chain) XBENCH_LAMBDA {
                                       if (kEarly && chain == 0) h.fetch(ahead + (i >> 2));
                                       Floats d = h.at(i, count);
                                       if constexpr (kShifted) d = first_lanes(d - shift, count);
                                       if constexpr (kCentred) sums[chain] += d;
                                       squares[chain] = multiply_add(d, d, squares[chain]);
                                     });
    if constexpr (kCentred) total.sum += fold_chains<plus>(sums)[0];
    total.squares += fold_chains<plus>(squares)[0];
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

// The normalised h is (h − shift) · rstd + offset. Shift and offset hold the mean between them,
// to more digits than one float could.
struct Normaliser {
  float shift, rstd, offset;
};

// The larger of two sizes, by their bits, so that a NaN wins.
inline Floats larger_size(Floats a, Floats b) { return (Ints)a > (Ints)b ? a : b; }

// How one row's columns are covered: by this thread, or in pieces by several.
struct RowTeam {
  static constexpr int kMostPieces = 256;
  int64_t cols;
  int threads;

  // Gives part(begin, end) of each piece to `take`, in order.
  template <class Part, class Take>
  XBENCH_INLINE void cover(const Part& part, const Take& take) const {
    if (threads == 1) return take(part(0, cols));
    const int64_t width = round_up(ceil_div(cols, lesser(2 * threads, kMostPieces)), 64);
    const int64_t pieces = ceil_div(cols, width);
    union Slot {
      Slot() {}
      decltype(part(0, 0)) result;
    } slots[kMostPieces];
    for_each_unit(pieces, threads, 0, [&](int64_t piece, float*) {
      slots[piece].result = part(piece * width, lesser(cols, (piece + 1) * width));
    });
    for (int64_t piece = 0; piece < pieces; ++piece) take(slots[piece].result);
  }
};

// Zero, which spares a subtraction in each pass, unless the first vector lies far from it.
template <class Input>
float first_shift(Input h, int64_t cols) {
  if (cols < kLanes) return h.at(0, 1)[0];
  const Floats first = h.at(0, Full{});
  const float mean = fold<plus>(first * (1.0f / kLanes))[0];
  const float squares = fold<plus>((first - mean) * (first - mean))[0];
  return kLanes * mean * mean >= 2 * squares ? mean : 0;
}

template <bool kCentred, bool kEarly, class Input>
Normaliser normaliser_of(Input h, RowTeam team, float eps, int64_t ahead) {
  const int64_t cols = team.cols;
  const double share = 1.0 / static_cast<double>(cols);
  // One pass gives the variance without cancelling, provided that the shift is near the mean. The
  // first nearly always is. If not, the pass has found a better one.
  float shift = kCentred ? first_shift(h, cols) : 0;
  for (int tries = 1;; ++tries) {
    Moments total;
    team.cover(
        [&](int64_t begin, int64_t end) {
          return shift == 0 ? moments_of<kCentred, false, kEarly>(h, begin, end, 0, ahead)
                            : moments_of<kCentred, kCentred, kEarly>(h, begin, end, shift, ahead);
        },
        [&](Moments piece) { total = {total.sum + piece.sum, total.squares + piece.squares}; });
    if (total.squares > 1e38 || total.squares * share + eps < 1e-30) {
      total = moments_in_float64(h, cols, shift);
    }
    const double mean = kCentred ? total.sum * share : 0;
    const double variance = greater(total.squares * share - mean * mean, 0.0);
    if (mean * mean > variance && tries < 3) {
      shift = static_cast<float>(shift + mean);
      continue;
    }
    const double rstd = 1 / __builtin_sqrt(variance + eps);
    return {shift, static_cast<float>(rstd), static_cast<float>(-mean * rstd)};
  }
}

template <class T, bool kCentred, bool kResidual, bool kEarly>
Normaliser row_normaliser(const xbench_args& args, int64_t row, RowTeam team) {
  return normaliser_of<kCentred, kEarly>(NormInput<T, kResidual>(args, row), team, args.eps,
                                         kEarly ? prefetch_distance<T>(args, row) : 0);
}

// Writes residual_out, and y. To quantise, it keeps the values instead, and returns their largest
// size.
template <class T, bool kCentred, bool kResidual, int kQuant, bool kShifted, bool kEarly>
float normalise(const xbench_args& args, int64_t row, int64_t begin, int64_t end, Normaliser by,
                float* kept, bool stream) {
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
    if constexpr (kCentred) {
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
      store(kept + i, v, cached(count));
      largest = larger_size(largest, (Floats)((Ints)first_lanes(v, count) & 0x7FFFFFFF));
    }
  };
  // Each output's line is stored all at once: see Streamed.
  constexpr int kLine = 64 / sizeof(T);
  const auto write_lines = [&](auto count) XBENCH_LAMBDA {
    constexpr bool kInPairs = NormInput<T, kResidual>::kInPairs;
    constexpr int kPart = kInPairs ? kPair : kLanes;
    for (; begin + kLine <= end; begin += kLine) {
      h.fetch(ahead + (kEarly ? (end + 3 * begin) >> 2 : begin));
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
    // A row shorter than a line prefetches nowhere else.
    h.fetch(begin + ahead);
    if (kCanStream && stream) {
      write_to(lesser(end, begin + (-(start + begin) & (kLine - 1))));
      write_lines(Streamed{});
    } else {
      write_lines(Full{});
    }
    write_to(end);
  } else {
    sweep<kCanStream ? kLine : kLanes>(begin, end, {stream, start}, write,
                                       [&](int64_t i) XBENCH_LAMBDA { h.fetch(i + ahead); });
  }
  return kQuant == XBENCH_QUANT_NONE ? 0 : fold<larger_size>(largest)[0];
}

// A true division: the reciprocal's own rounding would move exact ties.
inline void quantise(const float* kept, int8_t* y, int64_t start, int64_t begin, int64_t end,
                     float scale, bool stream) {
  sweep(begin, end, {stream, start}, [&](int64_t i, auto count) XBENCH_LAMBDA {
    store_lanes(y + start + i, low_bytes((Words)(load(kept + i, count) / scale + kRounder)), count);
  });
}

// The parts that differ from form to form. The rest is compiled once.
struct NormForm {
  Normaliser (*normaliser)(const xbench_args&, int64_t row, RowTeam);
  decltype(&normalise<float, false, false, 0, false, false>) write, write_unshifted;
};

template <class T, bool kCentred, bool kResidual, int kQuant, bool kEarly = false>
NormForm compiled_form() {
  // float32 waits for memory either way.
  constexpr bool kShifted = kCentred && (sizeof(T) == 4 || kQuant != XBENCH_QUANT_NONE);
  return {row_normaliser<T, kCentred, kResidual, kEarly>,
          normalise<T, kCentred, kResidual, kQuant, kCentred, kEarly>,
          normalise<T, kCentred, kResidual, kQuant, kShifted, kEarly>};
}

template <class T, bool kCentred, bool kResidual>
NormForm norm_form(const xbench_args& args, bool stream) {
  if (args.quant == XBENCH_QUANT_DYNAMIC)
    return compiled_form<T, kCentred, kResidual, XBENCH_QUANT_DYNAMIC>();
  if (args.quant == XBENCH_QUANT_SMOOTH)
    return compiled_form<T, kCentred, kResidual, XBENCH_QUANT_SMOOTH>();
  // A row that outgrows L1 spends long enough on its moments for memory to fall idle.
  const bool early =
      stream && args.cols * sizeof(T) >= (32 << 10) && args.cols <= kWidestPrefetched;
  return early ? compiled_form<T, kCentred, kResidual, XBENCH_QUANT_NONE, true>()
               : compiled_form<T, kCentred, kResidual, XBENCH_QUANT_NONE>();
}

inline void norm_row(const xbench_args& args, NormForm form, int64_t row, RowTeam team, float* kept,
                     bool stream) {
  // The mean of nothing is NaN.
  const Normaliser by =
      args.cols ? form.normaliser(args, row, team) : Normaliser{0, __builtin_nanf(""), 0};
  if (args.rstd) args.rstd[row] = by.rstd;
  const auto write = by.shift == 0 ? form.write_unshifted : form.write;
  float largest = 0;
  team.cover(
      [&](int64_t begin, int64_t end) { return write(args, row, begin, end, by, kept, stream); },
      [&](float piece) { largest = larger_size(splat(largest), splat(piece))[0]; });
  if (args.quant == XBENCH_QUANT_NONE) return;

  // A subnormal scale has too few digits to keep the codes within 127.
  const float scale = greater(largest / 127, __FLT_MIN__);
  args.y_scale[row] = largest == 0 ? 0 : scale;
  team.cover(
      [&](int64_t begin, int64_t end) {
        quantise(kept, static_cast<int8_t*>(args.y), row * args.cols, begin, end, scale, stream);
        return true;
      },
      [](bool) {});
}

inline int run_norm(const xbench_args& args, NormForm form, bool stream) {
  const int64_t elements = args.rows * args.cols, kept_floats = args.quant ? args.cols : 0;
  const int threads = threads_for(elements, 8192, args.threads);
  if (!shares_rows(args.rows, args.cols, threads)) {
    return for_each_unit(args.rows, threads, kept_floats, [&](int64_t row, float* kept) {
      norm_row(args, form, row, {args.cols, 1}, kept, stream);
    });
  }
  float* kept = scratch(Scratch::kShared, kept_floats);
  if (!kept) return ENOMEM;
  const RowTeam team{args.cols, threads_for(args.cols, 8192, threads)};
  for (int64_t row = 0; row < args.rows; ++row) norm_row(args, form, row, team, kept, stream);
  finish_streaming();
  return XBENCH_OK;
}

template <class T, bool kCentred>
int norm(const xbench_args& args) {
  if (args.inner != 1 || args.quant < XBENCH_QUANT_NONE || args.quant > XBENCH_QUANT_SMOOTH) {
    return args.inner == 0 ? XBENCH_OK : XBENCH_UNSUPPORTED;
  }
  const auto form = args.residual ? norm_form<T, kCentred, true> : norm_form<T, kCentred, false>;
  const int64_t bytes = args.rows * args.cols * sizeof(T) * (args.residual ? 4 : 2);
  const bool stream = streams(args, bytes, args.cols);
  return run_norm(args, form(args, stream), stream);
}

}  // namespace
}  // namespace xbench::cpu
