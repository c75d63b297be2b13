// rmsnorm and layernorm in all their forms: one skeleton, with parts switched at compile time.
#pragma once

#include "gpu/lookahead.h"
#include "gpu/norm_registers.h"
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
  float cols;
  float inverse_cols;
  float* rstd;
  float* y_scale;
  Lookahead ahead;
};

template <class T, class Tiling, bool kCenter, bool kResidual, bool kQuant>
struct Norm {
  using Params = NormParams<T>;
  static constexpr int kQuantRound = kCenter ? 2 : 1;
  using Team = RowTeam<Tiling::kReach, kQuantRound + kQuant>;
  static constexpr int V = Tiling::kVectors;
  using Registers = NormRegisters<Tiling, kCenter, kResidual, kQuant>;
  static constexpr int kResident = Registers::kResident;
  static constexpr bool kKeep = Registers::kKeep;
  static constexpr bool kEarly = Registers::kEarly;
  static constexpr int kAhead = Registers::kAhead;

  // The widest rows would push their own weights and biases out of the first-level cache.
  static constexpr Cache kRowCache = kCenter && V == 8 ? Cache::kOnce : Cache::kNormal;

  // For 16-bit elements, rounding the whole mean into the shift loses nothing that shows.
  static constexpr bool kShiftAlone = !kKeep && !kResidual && sizeof(T) == 2;

  // A normalised element is (h - pivot) * rstd + shift.
  struct Scale {
    float pivot;
    float rstd;
    float shift;
  };

  template <int N>
  struct Piece {
    template <class U>
    using Column = std::conditional_t<Tiling::kRagged && N != 1, Shifted<U, N>, Pack<U, N>>;

    Pack<T, N> x, residual;
    Column<T> weight, bias;
    Column<float> x_scale;
    Floats<N> kept;

    template <class At>
    XB_DEVICE void read(const Params& p, At at) {
      x = load<N, kRowCache>(at.in(p.x), at.valid);
      if constexpr (kResidual) residual = load<N>(at.in(p.residual), at.valid);
    }

    template <class U, class At>
    XB_DEVICE static Column<U> read_column(const U* tensor, At at, bool valid, uint32_t fill = 0) {
      if constexpr (Tiling::kRagged && N > 1) {
        return load_shifted<N>(tensor + at.col, at.step(), valid, fill);
      } else {
        return load<N, Cache::kInOrder>(at.along(tensor), valid, fill);
      }
    }

    template <class At>
    XB_DEVICE void read_weights(const Params& p, At at) {
      weight = read_column(p.weight, at, at.valid);
      if constexpr (kCenter) bias = read_column(p.bias, at, at.valid);
      if constexpr (kQuant) {
        x_scale = read_column(p.x_scale, at, at.valid && p.x_scale, as_bits(1.f));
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
      Floats<N> biases, scales;
      if constexpr (kCenter) biases = widen(bias);
      if constexpr (kQuant) scales = widen(x_scale);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kCenter) {
          if constexpr (!kKeep && !kShiftAlone) v.at[i] -= scale.pivot;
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

  // The sums of h and of its square, and in the second round those of h - pivot. A kept piece is
  // left holding what was summed.
  template <int kRound>
  XB_DEVICE static auto sums(const Params& p, const Team& team, Row& row, float pivot = 0) {
    Moments own;
    row.each([&](auto& piece, auto at) {
      if constexpr (kRound == 0 || !kKeep) piece.kept = piece.template h<kRound == 1>();
      if constexpr (kRound == 0) piece.write_h(p, at, piece.kept);
      Moments part;
      XB_UNROLL
      for (float& v : piece.kept.at) {
        if constexpr (kRound == 1) v -= at.valid ? pivot : 0;
        if constexpr (kCenter) part.sum += v;
        part.squares = fmaf(v, v, part.squares);
      }
      own.merge(part);
      // AMD's compiler would otherwise widen the whole row at once, and spill.
      if constexpr (kRound == 1 && !kKeep) own = {settled(own.sum), settled(own.squares)};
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
    return team.across_warps(statistic, kRound);
  }

  XB_DEVICE static Scale scale_of(const Params& p, Moments total, float mean, float pivot) {
    const float squares = fmaf(-mean, total.sum, total.squares);
    const float rstd = inverse_root(fmaf(squares, p.inverse_cols, p.eps));
    return {pivot, rstd, -mean * rstd};
  }

  // For a row whose mean is so far from zero that its variance would cancel. What the second round
  // adds to the mean moves into the pivot, so that a constant row is all zeros exactly.
  XB_DEVICE static Scale measure_from(const Params& p, const Team& team, Row& row,
                                      float rough_mean) {
    if constexpr (kShiftAlone) {
      const float pivot = widen(narrow<T>(Floats<1>{rough_mean})).at[0];
      const Moments total = sums<1>(p, team, row, pivot);
      const Scale scale = scale_of(p, total, total.sum * p.inverse_cols, 0);
      return total.squares == 0 ? Scale{}
                                : Scale{0, scale.rstd, fmaf(-pivot, scale.rstd, scale.shift)};
    }
    // Or its product would be fused into some of its uses, and rounded for the others.
    rough_mean = settled(rough_mean);
    const Moments total = sums<1>(p, team, row, rough_mean);
    const float rough = total.sum * p.inverse_cols;
    const float mean = fmaf(fmaf(-rough, p.cols, total.sum), p.inverse_cols, rough);
    const float pivot = rough_mean + mean;
    const float moved = pivot - rough_mean;
    if constexpr (kKeep) {
      row.each([&](auto& piece, auto) {
        XB_UNROLL
        for (float& v : piece.kept.at) v -= moved;
      });
    }
    const float rstd = scale_of(p, total, mean, pivot).rstd;
    return {pivot, rstd, (moved - mean) * rstd};
  }

  XB_DEVICE static Scale measure(const Params& p, const Team& team, Row& row) {
    const auto total = sums<0>(p, team, row);
    if constexpr (kCenter) {
      constexpr float kMostCancelled = sizeof(T) == 4 ? 3.f / 4 : 63.f / 64;
      const float mean = total.sum * p.inverse_cols;
      const Scale scale = scale_of(p, total, mean, 0);
      // Written so that squares which overflowed count as cancelled.
      const bool sound = fmaf(kMostCancelled, total.squares, -(mean * total.sum)) >= 0;
      return __builtin_expect(any_lane(!sound), false) ? measure_from(p, team, row, mean) : scale;
    } else {
      return {0, inverse_root(fmaf(total.value, p.inverse_cols, p.eps)), 0};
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

  XB_DEVICE static bool leads(const Row& row) { return row.span().rank == 0 && row.span().exists; }

  template <class Use>
  XB_DEVICE static void each_result(const Params& p, Row& row, Scale scale, Use use) {
    row.template each_ahead<kAhead>(
        [&](auto& piece, auto at) { piece.read_weights(p, at); },
        [&](auto& piece, auto at) { use(piece.kept = piece.result(scale), at); });
  }

  XB_DEVICE static void write_quantised(const Params& p, const Team& team, Row& row, Scale scale) {
    Maximum largest{0};
    each_result(p, row, scale, [&](const auto& values, auto) {
      XB_UNROLL
      for (float v : values.at) largest.merge({fabsf(v)});
    });
    largest = team.across_warps(Team::within_warp(largest), kQuantRound);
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
    if constexpr (kEarly) row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    // The first row brings the weights as far as the shared cache, for all the others.
    if (!kEarly && Tiling::kHeld && __builtin_expect(row.span().row == 0, false)) {
      row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    if (V > 1) look_ahead<Tiling::kReach>(p.ahead, p.x, kResidual ? p.residual : nullptr);
    const Team team(p.shape);

    const Scale scale = measure(p, team, row);
    if constexpr (kQuant) {
      write_quantised(p, team, row, scale);
    } else {
      each_result(p, row, scale, [&](const auto& values, auto at) {
        store(at.in(static_cast<T*>(p.y)), at.valid, narrow<T>(values));
      });
    }
    if (!kCenter && p.rstd && leads(row)) p.rstd[row.span().row] = scale.rstd;
  }
};

}  // namespace xbench::gpu
