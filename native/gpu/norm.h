// rmsnorm and layernorm in all their forms: one template, whose parts are switched at compile time.
#pragma once

#include "gpu/norm_registers.h"
#include "gpu/prefetch.h"
#include "gpu/row_tile.h"
#include "gpu/shifted.h"

namespace xbench::gpu {

template <class T>
struct NormParams {
  RowShape shape;
  const T* x;
  const T* weight;
  const T* bias;
  const T* residual;
  const float* x_scale;
  void* y;
  T* residual_out;
  float eps;
  float inverse_cols;
  float* rstd;
  float* y_scale;
  PrefetchPlan prefetch_plan;
};

template <class T, class Tiling, bool kLayerNorm, bool kResidual, bool kQuant>
struct Norm {
  using Params = NormParams<T>;
  static constexpr int kQuantRound = kLayerNorm ? 2 : 1;
  using Group = RowGroup<Tiling::kScope, kQuantRound + kQuant>;
  static constexpr int V = Tiling::kVectors;
  using Registers = NormRegisters<Tiling, kLayerNorm, kResidual, kQuant>;
  static constexpr int kThreadsPerSm = Registers::kThreadsPerSm;
  static constexpr bool kKeepFloats = Registers::kKeepFloats;
  static constexpr bool kWeightsWithRow = Registers::kWeightsWithRow;
  static constexpr int kPiecesAhead = Registers::kPiecesAhead;

  // The widest rows would evict their own weights and biases from L1.
  static constexpr Cache kRowCache = kLayerNorm && V == 8 ? Cache::kOnce : Cache::kNormal;

  // For 16-bit elements, folding the whole mean into the shift causes no visible error in the
  // output.
  static constexpr bool kShiftAlone = !kKeepFloats && !kResidual && sizeof(T) == 2;

  // Shifting the weights and the biases by a run-time amount makes a 16-bit layernorm
  // instruction-bound. A shift that is known at compile time costs no instructions.
  static constexpr bool kCodeForEachShift =
      kLayerNorm && sizeof(T) == 2 && Tiling::kUnaligned && Tiling::kScope == Scope::kBlock;

  // A normalised element is (h - pivot) * rstd + shift.
  struct Scale {
    float pivot;
    float rstd;
    float shift;
  };

  template <int N>
  struct Piece {
    template <class U>
    using Column = std::conditional_t<Tiling::kUnaligned && N != 1, Shifted<U, N>, Pack<U, N>>;

    Pack<T, N> x, residual;
    Column<T> weight, bias;
    Column<float> x_scale;
    Floats<N> floats;

    template <class At>
    XB_DEVICE void read(const Params& p, At at) {
      x = load<N, kRowCache>(at.in(p.x), at.valid);
      if constexpr (kResidual) residual = load<N>(at.in(p.residual), at.valid);
    }

    template <class U, class At>
    XB_DEVICE static Column<U> read_column(const U* tensor, At at, bool valid, uint32_t fill = 0) {
      if constexpr (Tiling::kUnaligned && N > 1) {
        return load_shifted<N>(tensor + at.col, at.step(), valid, fill);
      } else {
        return load<N, Cache::kInOrder>(at.along(tensor), valid, fill);
      }
    }

    template <class At>
    XB_DEVICE void read_weights(const Params& p, At at) {
      weight = read_column(p.weight, at, at.valid);
      if constexpr (kLayerNorm) bias = read_column(p.bias, at, at.valid);
      if constexpr (kQuant) {
        x_scale = read_column(p.x_scale, at, at.valid && p.x_scale, as_bits(1.f));
      }
    }

    template <class At>
    XB_DEVICE static void prefetch_weights(const Params& p, At at) {
      if (!at.valid) return;
      prefetch(at.along(p.weight));
      if (kLayerNorm) prefetch(at.along(p.bias));
      if (kQuant && p.x_scale) prefetch(at.along(p.x_scale));
    }

    template <bool kAgain>
    XB_DEVICE Floats<N> h() {
      Floats<N> sum = kAgain && Tiling::kInRegisters ? widen_again(x) : widen(x);
      if constexpr (kResidual) {
        const Floats<N> added = widen(residual);
        XB_UNROLL
        for (int i = 0; i < N; ++i) sum.at[i] += added.at[i];
      }
      return sum;
    }

    template <class At>
    XB_DEVICE static void write_h(const Params& p, At at, const Floats<N>& sum) {
      if constexpr (kResidual) store(at.in(p.residual_out), at.valid, narrow<T>(sum));
    }

    // The result before it is rounded or quantised. It is 0 where the piece is invalid.
    XB_DEVICE Floats<N> result(Scale scale) {
      Floats<N> v = kKeepFloats ? floats : h<true>();
      const Floats<N> weights = widen(weight);
      Floats<N> biases, scales;
      if constexpr (kLayerNorm) biases = widen(bias);
      if constexpr (kQuant) scales = widen(x_scale);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kLayerNorm) {
          if constexpr (!kKeepFloats && !kShiftAlone) v.at[i] -= scale.pivot;
          v.at[i] = fmaf(fmaf(v.at[i], scale.rstd, scale.shift), weights.at[i], biases.at[i]);
        } else {
          v.at[i] = v.at[i] * scale.rstd * weights.at[i];
        }
        if constexpr (kQuant) v.at[i] *= scales.at[i];
      }
      return v;
    }
  };

  using Row = typename Tiling::template Row<Piece, Params>;

  // The sums of h - pivot and of its square. With kKeepFloats, a piece holds that difference
  // afterwards, so the second round only subtracts `pivot_change`.
  template <int kRound>
  XB_DEVICE static auto sums(const Params& p, const Group& group, Row& row, float pivot,
                             float pivot_change) {
    Moments own;
    row.each([&](auto& piece, auto at) {
      if constexpr (kRound == 0 || !kKeepFloats) piece.floats = piece.template h<kRound == 1>();
      if constexpr (kRound == 0) piece.write_h(p, at, piece.floats);
      const float subtrahend = !at.valid ? 0 : kRound == 1 && kKeepFloats ? pivot_change : pivot;
      Moments part;
      XB_UNROLL
      for (float& v : piece.floats.at) {
        if constexpr (kLayerNorm) part.sum += v -= subtrahend;
        part.squares = fmaf(v, v, part.squares);
      }
      own.merge(part);
      // AMD's compiler would otherwise widen the whole row at once, and spill.
      if constexpr (kRound == 1 && !kKeepFloats)
        own = {evaluate_now(own.sum), evaluate_now(own.squares)};
    });
    std::conditional_t<kLayerNorm, Moments, Sum> statistic;
    if constexpr (kLayerNorm) {
      statistic = Group::reduce_in_warp(own);
    } else {
      statistic = Group::reduce_in_warp(Sum{own.squares});
    }
    if constexpr (kRound == 0 && !kWeightsWithRow && kPiecesAhead > 0) {
      row.each([&](auto& piece, auto at) {
        if (at.slot < kPiecesAhead) piece.read_weights(p, at);
      });
    }
    return group.reduce_across_warps(statistic, kRound);
  }

  XB_DEVICE static Scale scale_of(const Params& p, Moments total, float pivot) {
    const float mean = total.sum * p.inverse_cols;
    const float squares = fmaf(-mean, total.sum, total.squares);
    const float rstd = fast_rsqrt(fmaf(squares, p.inverse_cols, p.eps));
    if constexpr (kShiftAlone) {
      return total.squares == 0 ? Scale{} : Scale{0, rstd, fmaf(-pivot, rstd, -mean * rstd)};
    }
    return {pivot, rstd, -mean * rstd};
  }

  // Layernorm subtracts one of the row's own elements, the pivot. One reduction then gives both the
  // mean and the variance, and a constant row gives exact zeros. If the pivot is so far from the
  // mean that the variance would lose digits by cancellation, the reduction is repeated with the
  // mean as the pivot.
  XB_DEVICE static Scale find_scale(const Params& p, const Group& group, Row& row, float pivot) {
    const auto total = sums<0>(p, group, row, pivot, 0);
    if constexpr (kLayerNorm) {
      constexpr float kMaxCancellation = sizeof(T) == 4 ? 3.f / 4 : 63.f / 64;
      const float mean = total.sum * p.inverse_cols;
      Scale scale = scale_of(p, total, pivot);
      if (__builtin_expect(any_lane(mean * total.sum > kMaxCancellation * total.squares), false)) {
        scale = scale_of(p, sums<1>(p, group, row, pivot + mean, mean), pivot + mean);
      }
      return scale;
    } else {
      return {0, fast_rsqrt(fmaf(total.value, p.inverse_cols, p.eps)), 0};
    }
  }

  // The pivot is the middle element, because outliers tend to be at the ends of a row.
  XB_DEVICE static Piece<1> read_middle(const Params& p, const Row& row) {
    Piece<1> middle;
    const auto read = [&](const T* tensor) {
      const T* at = tensor + row.span().start + (p.shape.cols >> 1);
      return load_element(reinterpret_cast<const Unsigned<sizeof(T)>*>(at), row.span().exists);
    };
    middle.x.word[0] = read(p.x);
    if constexpr (kResidual) middle.residual.word[0] = read(p.residual);
    return middle;
  }

  template <int N>
  XB_DEVICE static Pack<uint8_t, N> quantise(const Floats<N>& v, float inverse_scale) {
    // Adding 1.5 * 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits.
    uint32_t codes[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) codes[i] = as_bits(fmaf(v.at[i], inverse_scale, 12582912.f));
    return low_bytes(codes);
  }

  XB_DEVICE static bool is_first_thread(const Row& row) {
    return row.span().rank == 0 && row.span().exists;
  }

  // `kShift` is the shift of the weights and the biases in bytes, or -1 if it is only known at run
  // time.
  template <int kShift = -1, class Use>
  XB_DEVICE static void each_result(const Params& p, Row& row, Scale scale, Use use) {
    row.template each_ahead<Registers>(
        [&](auto& piece, auto at) { piece.read_weights(p, at); },
        [&](auto& piece, auto at) {
          if constexpr (kShift >= 0 && sizeof(piece.x) == kVectorBytes) {
            piece.weight.shift = piece.bias.shift = kShift;
          }
          use(piece.floats = piece.result(scale), at);
        });
  }

  XB_DEVICE static void write_rounded(const Params& p, Row& row, Scale scale) {
    const auto write = [&](const auto& values, auto at) {
      store(at.in(static_cast<T*>(p.y)), at.valid, narrow<T>(values));
    };
    if constexpr (kCodeForEachShift) {
      const unsigned shift = shift_of<Tiling::N>(p.weight + row.span().head);
      if (shift == shift_of<Tiling::N>(p.bias + row.span().head)) {
        if (shift & 4) {
          return shift & 2 ? each_result<6>(p, row, scale, write)
                           : each_result<4>(p, row, scale, write);
        }
        return shift & 2 ? each_result<2>(p, row, scale, write)
                         : each_result<0>(p, row, scale, write);
      }
    }
    each_result(p, row, scale, write);
  }

  XB_DEVICE static void write_quantised(const Params& p, const Group& group, Row& row,
                                        Scale scale) {
    Maximum largest{0};
    each_result(p, row, scale, [&](const auto& values, auto) {
      XB_UNROLL
      for (float v : values.at) largest.value = larger_magnitude(largest.value, v);
    });
    // The reduction would drop a NaN. It passes on an infinity, which the division turns into NaN.
    largest.value = fminf(largest.value, INFINITY);
    largest = group.reduce_across_warps(Group::reduce_in_warp(largest), kQuantRound);
    // Divides by 127 with one correction step, which is much faster than a division and almost
    // always correctly rounded. The correction is needed because a largest value of 127 must give a
    // scale of exactly 1.
    const float rough = largest.value * (1.f / 127);
    const float y_scale =
        larger_magnitude(FLT_MIN, fmaf(fmaf(-127, rough, largest.value), 1.f / 127, rough));
    const float inverse_scale = reciprocal(y_scale);
    const auto write = [&](const auto& values, auto at) {
      store(at.in(static_cast<uint8_t*>(p.y)), at.valid, quantise(values, inverse_scale));
    };
    if constexpr (kKeepFloats) {
      row.each([&](auto& piece, auto at) { write(piece.floats, at); });
    } else {
      each_result(p, row, scale, write);
    }
    if (is_first_thread(row)) p.y_scale[row.span().row] = y_scale;
  }

  XB_DEVICE static void run(const Params& p) {
    Row row(p);
    Piece<1> middle = kLayerNorm ? read_middle(p, row) : Piece<1>{};
    if constexpr (kWeightsWithRow)
      row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    // The first row prefetches the weights into L2 for all the other rows.
    if (!kWeightsWithRow && Tiling::kInRegisters && __builtin_expect(row.span().row == 0, false)) {
      row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    if (V > 1)
      prefetch_inputs<Tiling::kScope>(p.prefetch_plan, p.x, kResidual ? p.residual : nullptr);
    const Group group(p.shape, p.y);

    const Scale scale = find_scale(p, group, row, middle.template h<false>().at[0]);
    if constexpr (kQuant) {
      write_quantised(p, group, row, scale);
    } else {
      write_rounded(p, row, scale);
    }
    if (!kLayerNorm && p.rstd && is_first_thread(row)) p.rstd[row.span().row] = scale.rstd;
  }
};

}  // namespace xbench::gpu
