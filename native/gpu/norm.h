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
  using Team = RowTeam<kQuant ? 2 : 1>;
  // Whether a piece keeps its floats from pass to pass, or works them out again from what it read.
  static constexpr bool kKeep = Tiling::kHeld && (kResidual || kQuant || Tiling::kVectors <= 2);
  // With registers to spare, the weights are fetched while the row is still on its way.
  static constexpr int kRegisters = (kResidual ? 8 : kKeep ? kVector<T> : 4) + (kCenter ? 8 : 4) +
                                    (kQuant ? kVector<T> : 0);
  static constexpr bool kEarly =
      Tiling::kHeld && Tiling::kVectors * kRegisters <= (Tiling::kRagged ? 24 : 48);

  struct Scale {
    float mean;
    float rstd;
  };

  template <int N>
  struct Piece {
    Pack<T, N> x, residual, weight, bias;
    Pack<float, N> x_scale;
    Floats<N> kept;

    template <class At>
    XB_DEVICE void read(const Params& p, At at) {
      x = load<N>(at.in(p.x), at.valid);
      if constexpr (kResidual) residual = load<N>(at.in(p.residual), at.valid);
    }

    template <class U>
    XB_DEVICE static Pack<U, N> read_column(const U* from, bool valid, uint32_t fill = 0) {
      if constexpr (Tiling::kRagged && N > 1) {
        return load_shifted<N>(from, valid, fill);
      } else {
        return load<N, true>(from, valid, fill);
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

    XB_DEVICE Floats<N> h() {
      Floats<N> sum = kKeep || !Tiling::kHeld ? widen(x) : widen_again(x);
      if constexpr (kResidual) {
        const Floats<N> added = widen(residual);
        XB_UNROLL
        for (int i = 0; i < N; ++i) sum.at[i] += added.at[i];
      }
      return sum;
    }

    template <class At>
    XB_DEVICE void write_h(const Params& p, At at, const Floats<N>& sum) const {
      if constexpr (kResidual) store(at.in(p.residual_out), at.valid, narrow<T>(sum));
    }

    // The result before it is rounded or quantised. It is 0 where `at` is invalid.
    template <class At>
    XB_DEVICE Floats<N> result(const Params& p, At at, Scale scale) {
      if constexpr (!kEarly) read_weights(p, at);
      Floats<N> v = kKeep ? kept : h();
      const Floats<N> weights = widen(weight);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kCenter) {
          v.at[i] = fmaf((v.at[i] - scale.mean) * scale.rstd, weights.at[i], widen(bias).at[i]);
        } else {
          v.at[i] = v.at[i] * scale.rstd * weights.at[i];
        }
        if constexpr (kQuant) v.at[i] *= widen(x_scale).at[i];
      }
      return v;
    }
  };

  using Row = typename Tiling::template Row<Piece, Params>;

  template <int N>
  XB_DEVICE static void add(Sum& squares, const Floats<N>& h, bool /*valid*/) {
    float sum = 0;
    XB_UNROLL
    for (int i = 0; i < N; ++i) sum = fmaf(h.at[i], h.at[i], sum);
    squares.value += sum;
  }

  template <int N>
  XB_DEVICE static void add(Moments& moments, const Floats<N>& h, bool valid) {
    moments.merge(Moments::of(h, valid));
  }

  XB_DEVICE static Scale measure(const Params& p, Row& row) {
    std::conditional_t<kCenter, Moments, Sum> statistic;
    row.each([&](auto& piece, auto at) {
      piece.kept = piece.h();
      if constexpr (kKeep) piece.write_h(p, at, piece.kept);
      add(statistic, piece.kept, at.valid);
    });
    statistic = Team::template reduce<0>(statistic);
    if constexpr (kCenter) {
      return {statistic.mean, inverse_root(fmaf(statistic.squares, p.inverse_cols, p.eps))};
    } else {
      return {0, inverse_root(fmaf(statistic.value, p.inverse_cols, p.eps))};
    }
  }

  template <int N>
  XB_DEVICE static Pack<uint8_t, N> quantise(const Floats<N>& v, float inverse_scale) {
    // Adding 1.5 * 2^23 rounds to the nearest even integer, and leaves it in the low bits.
    uint32_t codes[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) codes[i] = as_bits(fmaf(v.at[i], inverse_scale, 12582912.f));
    return low_bytes(codes);
  }

  XB_DEVICE static float quantisation_scale(const Params& p, Row& row, Scale scale) {
    Maximum largest{0};
    row.each([&](auto& piece, auto at) {
      piece.kept = piece.result(p, at, scale);
      XB_UNROLL
      for (float v : piece.kept.at) largest.value = fmaxf(largest.value, fabsf(v));
    });
    largest = Team::template reduce<1>(largest);
    // A true division, so that a largest value of 127 gives a scale of exactly 1.
    return largest.value == 0 ? 0 : fmaxf(largest.value / 127.f, FLT_MIN);
  }

  XB_DEVICE static void run(const Params& p) {
    Row row(p);
    if constexpr (kEarly) {
      row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    } else if constexpr (Tiling::kHeld) {
      // The first row brings the weights as far as the shared cache, for all the others.
      if (team_index() == 0) row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    Team::open();

    const Scale scale = measure(p, row);
    const bool leader = Team::rank() == 0 && team_index() < p.shape.rows;
    if (leader && p.rstd) p.rstd[team_index()] = scale.rstd;
    float inverse_scale = 0;
    if constexpr (kQuant) {
      const float y_scale = quantisation_scale(p, row, scale);
      if (leader) p.y_scale[team_index()] = y_scale;
      inverse_scale = reciprocal(fmaxf(y_scale, FLT_MIN));
    }
    row.each([&](auto& piece, auto at) {
      const auto v = kQuant && kKeep ? piece.kept : piece.result(p, at, scale);
      if constexpr (kQuant) {
        store(at.in(static_cast<uint8_t*>(p.y)), at.valid, quantise(v, inverse_scale));
      } else {
        store(at.in(static_cast<T*>(p.y)), at.valid, narrow<T>(v));
      }
      // Only now, as residual_out may be the residual that the earlier passes read.
      if constexpr (!kKeep) piece.write_h(p, at, piece.h());
    });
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
  constexpr Load kLoad = kResidual || kQuant ? Load::kFused : Load::kPlainNorm;
  return with_tiling<T, kLoad>(plan, [&](auto tiling) {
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
