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

  // Shifting two tensors by a run-time amount leaves a 16-bit layernorm bound by instructions. A
  // shift that is known at compile time costs none.
  static constexpr bool kCodeForEachShift =
      kCenter && sizeof(T) == 2 && Tiling::kRagged && Tiling::kReach == Reach::kBlock;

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

  // The sums of h - pivot and of its square. A kept piece is left holding that difference, so in
  // the second round it only has `moved` to take away.
  template <int kRound>
  XB_DEVICE static auto sums(const Params& p, const Team& team, Row& row, float pivot,
                             float moved) {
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

  XB_DEVICE static Scale scale_of(const Params& p, Moments total, float pivot) {
    const float mean = total.sum * p.inverse_cols;
    const float squares = fmaf(-mean, total.sum, total.squares);
    const float rstd = inverse_root(fmaf(squares, p.inverse_cols, p.eps));
    if constexpr (kShiftAlone) {
      return total.squares == 0 ? Scale{} : Scale{0, rstd, fmaf(-pivot, rstd, -mean * rstd)};
    }
    return {pivot, rstd, -mean * rstd};
  }

  // Layernorm measures from one of the row's own elements: then one reduction gives both mean and
  // variance, and a constant row is all zeros exactly. If that element proves so far from the mean
  // that the variance would cancel, it measures again from the mean.
  XB_DEVICE static Scale measure(const Params& p, const Team& team, Row& row, float pivot) {
    const auto total = sums<0>(p, team, row, pivot, 0);
    if constexpr (kCenter) {
      constexpr float kMostCancelled = sizeof(T) == 4 ? 3.f / 4 : 63.f / 64;
      const float mean = total.sum * p.inverse_cols;
      Scale scale = scale_of(p, total, pivot);
      if (__builtin_expect(any_lane(mean * total.sum > kMostCancelled * total.squares), false)) {
        scale = scale_of(p, sums<1>(p, team, row, pivot + mean, mean), pivot + mean);
      }
      return scale;
    } else {
      return {0, inverse_root(fmaf(total.value, p.inverse_cols, p.eps)), 0};
    }
  }

  // The middle element, as the ends of a row are where outliers tend to be.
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
    // Adding 1.5 * 2^23 rounds to the nearest even integer, and leaves it in the low bits.
    uint32_t codes[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) codes[i] = as_bits(fmaf(v.at[i], inverse_scale, 12582912.f));
    return low_bytes(codes);
  }

  XB_DEVICE static bool leads(const Row& row) { return row.span().rank == 0 && row.span().exists; }

  // `kShift` is that of the weights and the biases, if it is known.
  template <int kShift = -1, class Use>
  XB_DEVICE static void each_result(const Params& p, Row& row, Scale scale, Use use) {
    row.template each_ahead<Registers>(
        [&](auto& piece, auto at) { piece.read_weights(p, at); },
        [&](auto& piece, auto at) {
          if constexpr (kShift >= 0 && sizeof(piece.x) == kVectorBytes) {
            piece.weight.shift = piece.bias.shift = kShift;
          }
          use(piece.kept = piece.result(scale), at);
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
    Piece<1> middle = kCenter ? read_middle(p, row) : Piece<1>{};
    if constexpr (kEarly) row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    // The first row brings the weights as far as the shared cache, for all the others.
    if (!kEarly && Tiling::kHeld && __builtin_expect(row.span().row == 0, false)) {
      row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    if (V > 1) look_ahead<Tiling::kReach>(p.ahead, p.x, kResidual ? p.residual : nullptr);
    const Team team(p.shape, p.y);

    const Scale scale = measure(p, team, row, middle.template h<false>().at[0]);
    if constexpr (kQuant) {
      write_quantised(p, team, row, scale);
    } else {
      write_rounded(p, row, scale);
    }
    if (!kCenter && p.rstd && leads(row)) p.rstd[row.span().row] = scale.rstd;
  }
};

}  // namespace xbench::gpu
