// rmsnorm and layernorm in all their forms: one skeleton, with parts switched at compile time.
#pragma once

#include "gpu/dispatch.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class T>
struct NormParams {
  RowShape shape;
  const T* x;
  const T* weight;
  void* y;
  float eps;
  float inverse_cols;
  const T* bias;
  const T* residual;
  T* residual_out;
  const float* x_scale;
  float* rstd;
  float* y_scale;
};

template <class T, class Tiling, bool kCenter, bool kResidual, bool kQuant>
struct Norm {
  using Params = NormParams<T>;
  static constexpr int kQuantRound = kCenter ? 2 : 1;
  using Team = RowTeam<kQuantRound + kQuant, Tiling::kWholeWarps>;
  static constexpr int V = Tiling::kVectors;
  // Whether a piece keeps its floats from pass to pass, or works them out again from what it read.
  static constexpr bool kKeep =
      Tiling::kHeld && (kResidual || kQuant || V * kVector<T> <= 16 || sizeof(T) == 4);
  // Weights are fetched as soon as there are registers for them: with the row if it is short, or
  // else kAhead pieces ahead of their use, starting while the warps wait for each other.
  static constexpr int kRowRegisters = V * (kKeep ? kVector<T> : 4);
  static constexpr int kWeightRegisters = (kCenter ? 8 : 4) + (kQuant ? kVector<T> : 0);
  static constexpr bool kEarly = Tiling::kHeld && V <= (kResidual ? 2 : 4) &&
                                 V * kWeightRegisters <= (Tiling::kRagged ? 16
                                                          : V > 2         ? 24
                                                                          : 32);
  static constexpr int kSpareRegisters =
      (kQuant || (kCenter && kResidual) ? 40 : 48) - kRowRegisters;
  static constexpr int kAhead = kEarly            ? V
                                : Tiling::kRagged ? 0
                                                  : kSpareRegisters / kWeightRegisters;

  // The widest rows would push their own weights and biases out of the first-level cache.
  static constexpr Cache kRowCache = kCenter && V == 8 ? Cache::kOnce : Cache::kNormal;

  // A normalised element is (h - pivot) * rstd + shift.
  struct Scale {
    float pivot;
    float rstd;
    float shift;
  };

  template <int N>
  struct Piece {
    Pack<T, N> x, residual, weight, bias;
    Pack<float, N> x_scale;
    Floats<N> kept;

    template <class At>
    XB_DEVICE void read(const Params& p, At at) {
      x = load<N, kRowCache>(at.in(p.x), at.valid);
      if constexpr (kResidual) residual = load<N>(at.in(p.residual), at.valid);
    }

    template <class U>
    XB_DEVICE static Pack<U, N> read_column(const U* from, bool valid, uint32_t fill = 0) {
      if constexpr (Tiling::kRagged && N > 1) {
        return load_shifted<N>(from, valid, fill);
      } else {
        return load<N, Cache::kInOrder>(from, valid, fill);
      }
    }

    template <class At>
    XB_DEVICE void read_weights(const Params& p, At at) {
      weight = read_column(at.along(p.weight), at.valid);
      if constexpr (kCenter) bias = read_column(at.along(p.bias), at.valid);
      if constexpr (kQuant) {
        x_scale = read_column(at.along(p.x_scale), at.valid && p.x_scale, as_bits(1.f));
      }
    }

    template <class At>
    XB_DEVICE static void prefetch_weights(const Params& p, At at) {
      if (!at.valid) return;
      prefetch(at.along(p.weight));
      if (kCenter) prefetch(at.along(p.bias));
      if (kQuant && p.x_scale) prefetch(at.along(p.x_scale));
    }

    template <bool kAgain>
    XB_DEVICE Floats<N> h() {
      Floats<N> sum = kAgain && Tiling::kHeld ? widen_again(x) : widen(x);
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
      Floats<N> v = kKeep ? kept : h<true>();
      const Floats<N> weights = widen(weight);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kCenter) {
          if constexpr (!kKeep) v.at[i] -= scale.pivot;
          v.at[i] = fmaf(fmaf(v.at[i], scale.rstd, scale.shift), weights.at[i], widen(bias).at[i]);
        } else {
          v.at[i] = v.at[i] * scale.rstd * weights.at[i];
        }
        if constexpr (kQuant) v.at[i] *= widen(x_scale).at[i];
      }
      return v;
    }
  };

  using Row = typename Tiling::template Row<Piece, Params>;

  // The sums of h - pivot and of its square. A kept piece is left holding that difference, so in
  // the second round it only has `moved` to take away.
  template <int kRound>
  XB_DEVICE static auto sums(const Params& p, Row& row, float pivot, float moved) {
    Moments own;
    row.each([&](auto& piece, auto at) {
      if constexpr (kRound == 0 || !kKeep) piece.kept = piece.template h<kRound == 1>();
      if constexpr (kRound == 0) piece.write_h(p, at, piece.kept);
      const float taken = !at.valid ? 0 : kRound == 1 && kKeep ? moved : pivot;
      Moments part;
      XB_UNROLL
      for (float& v : piece.kept.at) {
        if constexpr (kCenter) part.sum += v -= taken;
        part.squares = fmaf(v, v, part.squares);
      }
      own.merge(part);
    });
    std::conditional_t<kCenter, Moments, Sum> statistic;
    if constexpr (kCenter) {
      statistic = Team::within_warp(own);
    } else {
      statistic = Team::within_warp(Sum{own.squares});
    }
    if constexpr (kRound == 0 && !kEarly && kAhead > 0) {
      row.each([&](auto& piece, auto at) {
        if (at.slot < kAhead) piece.read_weights(p, at);
      });
    }
    return Team::across_warps(p.shape, statistic, kRound);
  }

  // Layernorm measures from one of the row's own elements: then one reduction gives both mean and
  // variance, and a constant row is all zeros exactly. If that element proves so far from the mean
  // that the variance would cancel, it measures again from the mean.
  XB_DEVICE static Scale measure(const Params& p, Row& row, float pivot) {
    auto total = sums<0>(p, row, pivot, 0);
    if constexpr (kCenter) {
      constexpr float kMostCancelled = sizeof(T) == 4 ? 3.f / 4 : 63.f / 64;
      float mean = total.sum * p.inverse_cols;
      if (__builtin_expect(any_lane(mean * total.sum > kMostCancelled * total.squares), false)) {
        total = sums<1>(p, row, pivot + mean, mean);
        pivot += mean;
        mean = total.sum * p.inverse_cols;
      }
      const float squares = fmaf(-mean, total.sum, total.squares);
      const float rstd = inverse_root(fmaf(squares, p.inverse_cols, p.eps));
      return {pivot, rstd, -mean * rstd};
    } else {
      return {0, inverse_root(fmaf(total.value, p.inverse_cols, p.eps)), 0};
    }
  }

  // The middle element, as the ends of a row are where outliers tend to be.
  XB_DEVICE static Piece<1> read_middle(const Params& p, const Row& row) {
    Piece<1> middle;
    middle.read(p, Place<int64_t, 1>{row.span().start, p.shape.cols >> 1, 0, row.span().exists});
    return middle;
  }

  template <int N>
  XB_DEVICE static Pack<uint8_t, N> quantise(const Floats<N>& v, float inverse_scale) {
    // Adding 1.5 * 2^23 rounds to the nearest even integer, and leaves it in the low bits.
    uint32_t codes[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) codes[i] = as_bits(fmaf(v.at[i], inverse_scale, 12582912.f));
    return low_bytes(codes);
  }

  XB_DEVICE static bool leads(const Row& row) { return team_rank() == 0 && row.span().exists; }

  template <class Use>
  XB_DEVICE static void each_result(const Params& p, Row& row, Scale scale, Use use) {
    row.template each_ahead<kAhead>(
        [&](auto& piece, auto at) { piece.read_weights(p, at); },
        [&](auto& piece, auto at) { use(piece.kept = piece.result(scale), at); });
  }

  XB_DEVICE static void write_quantised(const Params& p, Row& row, Scale scale) {
    Maximum largest{0};
    each_result(p, row, scale, [&](const auto& values, auto) {
      XB_UNROLL
      for (float v : values.at) largest.merge({fabsf(v)});
    });
    largest = Team::across_warps(p.shape, Team::within_warp(largest), kQuantRound);
    // Correctly rounded but for rare cases, and far quicker than a division: a largest value of 127
    // must give a scale of exactly 1.
    const float rough = largest.value * (1.f / 127);
    const float y_scale = fmaxf(fmaf(fmaf(-127, rough, largest.value), 1.f / 127, rough), FLT_MIN);
    const float inverse_scale = reciprocal(y_scale);
    const auto write = [&](const auto& values, auto at) {
      store(at.in(static_cast<uint8_t*>(p.y)), at.valid, quantise(values, inverse_scale));
    };
    if constexpr (kKeep) {
      row.each([&](auto& piece, auto at) { write(piece.kept, at); });
    } else {
      each_result(p, row, scale, write);
    }
    if (leads(row)) p.y_scale[row.span().row] = y_scale;
  }

  XB_DEVICE static void run(const Params& p) {
    Row row(p);
    Piece<1> middle = kCenter ? read_middle(p, row) : Piece<1>{};
    if constexpr (kEarly) row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    // The first row brings the weights as far as the shared cache, for all the others.
    if (!kEarly && Tiling::kHeld && __builtin_expect(row.span().row == 0, false)) {
      row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    Team::open(p.shape);

    const Scale scale = measure(p, row, middle.template h<false>().at[0]);
    if constexpr (kQuant) {
      write_quantised(p, row, scale);
    } else {
      each_result(p, row, scale, [&](const auto& values, auto at) {
        store(at.in(static_cast<T*>(p.y)), at.valid, narrow<T>(values));
      });
    }
    if (!kCenter && p.rstd && leads(row)) p.rstd[row.span().row] = scale.rstd;
  }
};

template <class T>
NormParams<T> norm_params(const xbench_args& args, const RowPlan& plan) {
  return {plan.shape,
          static_cast<const T*>(args.x),
          static_cast<const T*>(args.weight),
          args.y,
          args.eps,
          static_cast<float>(1.0 / static_cast<double>(args.cols)),
          static_cast<const T*>(args.bias),
          static_cast<const T*>(args.residual),
          static_cast<T*>(args.residual_out),
          args.quant == XBENCH_QUANT_SMOOTH ? args.x_scale : nullptr,
          args.rstd,
          args.y_scale};
}

template <class T, bool kCenter, bool kResidual, bool kQuant>
int launch_norm_form(const xbench_args& args, const RowPlan& plan) {
  constexpr Form kForm = kResidual || kQuant ? Form::kFused : Form::kPlainNorm;
  return with_tiling<T, kForm>(plan, [&](auto tiling) {
    using Kernel = Norm<T, decltype(tiling), kCenter, kResidual, kQuant>;
    return launch<Kernel>(plan.grid, norm_params<T>(args, plan), args.stream);
  });
}

template <bool kCenter>
int launch_norm(const xbench_args& args, const Limits& limits) {
  const RowPlan plan = plan_rows(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    if (args.quant == XBENCH_QUANT_NONE) {
      return args.residual ? launch_norm_form<T, kCenter, true, false>(args, plan)
                           : launch_norm_form<T, kCenter, false, false>(args, plan);
    }
    return args.residual ? launch_norm_form<T, kCenter, true, true>(args, plan)
                         : launch_norm_form<T, kCenter, false, true>(args, plan);
  });
}

}  // namespace xbench::gpu
