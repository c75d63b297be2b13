// rmsnorm and layernorm in all their forms: one template, whose parts are switched at compile time.
// With kServing, the stride, the weights' dtype and offset, and the kind of codes and of scales are
// read at run time.
#pragma once

#include "gpu/codes.h"
#include "gpu/norm_params.h"
#include "gpu/norm_registers.h"
#include "gpu/norm_weights.h"
#include "gpu/prefetch.h"
#include "gpu/row_tile.h"
#include "gpu/serving_codes.h"
#include "gpu/shifted.h"

namespace xbench::gpu {

template <class T, class Tiling, bool kServing, bool kLayerNorm, bool kResidual, bool kQuant>
struct Norm {
  using Params = std::conditional_t<kServing, ServingParams<T>, NormParams<T>>;
  static constexpr int kQuantRound = kLayerNorm ? 2 : kServing && kQuant ? 0 : 1;
  using Group = RowGroup<Tiling::kScope, kQuantRound + kQuant>;
  static constexpr int V = Tiling::kVectors;
  using Registers = NormRegisters<Tiling, kServing, kLayerNorm, kResidual, kQuant>;
  static constexpr int kThreadsPerSm = Registers::kThreadsPerSm;
  static constexpr bool kKeepFloats = Registers::kKeepFloats;
  static constexpr bool kWeightsWithRow = Registers::kWeightsWithRow;
  static constexpr int kPiecesAhead = Registers::kPiecesAhead;

  static constexpr bool kCodes = kServing && kQuant;
  static constexpr bool kEitherWeights = kServing && (!kQuant || Tiling::kTakesFloat32Columns);

  // The widest rows would evict their own weights and biases from L1.
  static constexpr Cache kRowCache = kLayerNorm && V == 8 ? Cache::kOnce : Cache::kNormal;

  // For 16-bit elements, folding the whole mean into the shift causes no visible error in the
  // output.
  static constexpr bool kShiftAlone = !kKeepFloats && !kResidual && sizeof(T) == 2;

  // Shifting the weights and the biases by a run-time amount makes a 16-bit layernorm
  // instruction-bound. A shift that is known at compile time costs no instructions.
  static constexpr bool kCodeForEachShift = !kServing && kLayerNorm && sizeof(T) == 2 &&
                                            Tiling::kUnaligned && Tiling::kScope == Scope::kBlock;

  // A serving rmsnorm's codes are h * weight times one factor, which holds rstd and the scale. This
  // exact gain keeps that factor finite for the smallest rows.
  static constexpr float kWeightGain = kCodes && !kLayerNorm ? 0x1p32f : 1;

  // A normalised element is (h - pivot) * rstd + shift.
  struct Scale {
    float pivot;
    float rstd;
    float shift;
  };

  template <int N>
  struct Piece {
    static constexpr bool kShifted = Tiling::kUnaligned && N != 1;
    template <class U>
    using Column = std::conditional_t<kShifted, Shifted<U, N>, Pack<U, N>>;

    // With a stride, the rows of x need not be aligned as those of the other tensors are.
    std::conditional_t<kServing, Column<T>, Pack<T, N>> x;
    Pack<T, N> residual;
    std::conditional_t<kEitherWeights, EitherWeights<T, N, kShifted>, Column<T>> weight, bias;
    Column<float> x_scale;
    Floats<N> floats;

    template <class At>
    XB_DEVICE void read(const Params& p, At at) {
      if constexpr (kServing && kShifted) {
        x = read_column(p.x + at.row_start, at, at.valid);
      } else {
        x = load<N, kRowCache>(at.in(p.x), at.valid);
      }
      if constexpr (kResidual) residual = load<N>(at.in(p.residual), at.valid);
    }

    template <class U, class At>
    XB_DEVICE static Column<U> read_column(const U* tensor, At at, bool valid, uint32_t fill = 0) {
      if constexpr (kShifted) {
        return load_shifted<N>(tensor + at.col, at.step(), valid, fill);
      } else {
        return load<N, Cache::kInOrder>(at.along(tensor), valid, fill);
      }
    }

    template <class At>
    XB_DEVICE void read_weights(const Params& p, At at) {
      if constexpr (kEitherWeights) {
        weight.read(p.weight, p.float32_weights, at);
        if constexpr (kLayerNorm) bias.read(p.bias, p.float32_weights, at);
      } else {
        weight = read_column(static_cast<const T*>(p.weight), at, at.valid);
        if constexpr (kLayerNorm) bias = read_column(static_cast<const T*>(p.bias), at, at.valid);
        if constexpr (kQuant && !kServing) {
          x_scale = read_column(p.x_scale, at, at.valid && p.x_scale, as_bits(1.f));
        }
      }
    }

    template <class At>
    XB_DEVICE static void prefetch_weights(const Params& p, At at) {
      if (!at.valid) return;
      if constexpr (kEitherWeights) {
        prefetch(weight_address<T>(p.weight, p.float32_weights, at));
        if (kLayerNorm) prefetch(weight_address<T>(p.bias, p.float32_weights, at));
      } else {
        prefetch(at.along(static_cast<const T*>(p.weight)));
        if (kLayerNorm) prefetch(at.along(static_cast<const T*>(p.bias)));
      }
      if (kQuant && (!kServing || kEitherWeights) && p.x_scale) prefetch(at.along(p.x_scale));
    }

    template <bool kAgain>
    XB_DEVICE Floats<N> h() {
      Floats<N> sum;
      if constexpr (kAgain && Tiling::kInRegisters && !kKeepFloats) {
        sum = widen_again(x);
      } else {
        sum = widen(x);
      }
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
    template <class At>
    XB_DEVICE Floats<N> result(const Params& p, At at, Scale scale) {
      Floats<N> v = kKeepFloats ? floats : h<true>();
      Floats<N> weights, biases, scales;
      if constexpr (kEitherWeights) {
        weights = weight.widened(p.float32_weights);
        if constexpr (kLayerNorm) biases = bias.widened(p.float32_weights);
      } else {
        weights = widen(weight);
        if constexpr (kLayerNorm) biases = widen(bias);
        if constexpr (kQuant && !kServing) scales = widen(x_scale);
      }
      if constexpr (kServing) {
        const float offset = kLayerNorm && kQuant && !at.valid ? 0 : p.weight_offset;
        XB_UNROLL
        for (float& w : weights.at) w = fmaf(w, kWeightGain, offset * kWeightGain);
      }
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        if constexpr (kLayerNorm) {
          if constexpr (!kKeepFloats && !kShiftAlone) v.at[i] -= scale.pivot;
          v.at[i] = fmaf(fmaf(v.at[i], scale.rstd, scale.shift), weights.at[i], biases.at[i]);
        } else {
          v.at[i] = v.at[i] * scale.rstd * weights.at[i];
        }
        if constexpr (kQuant && !kServing) v.at[i] *= scales.at[i];
      }
      // Smoothing is rare in a serving form, so it gets no registers for an early load.
      if (kQuant && kEitherWeights && __builtin_expect(p.x_scale != nullptr, false)) {
        scales = widen(read_column(p.x_scale, at, at.valid));
        XB_UNROLL
        for (int i = 0; i < N; ++i) v.at[i] *= scales.at[i];
      }
      return v;
    }
  };

  using Row = typename Tiling::template Row<Piece, Params>;

  XB_DEVICE static void read_first_weights(const Params& p, Row& row) {
    if constexpr (!kWeightsWithRow && kPiecesAhead > 0) {
      row.each([&](auto& piece, auto at) {
        if (at.slot < kPiecesAhead) piece.read_weights(p, at);
      });
    }
  }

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
    if constexpr (kRound == 0) read_first_weights(p, row);
    return group.reduce_across_warps(statistic, kRound);
  }

  XB_DEVICE static float rstd_of(const Params& p, Sum squares) {
    return fast_rsqrt(fmaf(squares.value, p.inverse_cols, p.eps));
  }

  XB_DEVICE static Scale scale_of(const Params& p, Moments total, float pivot) {
    const float mean = total.sum * p.inverse_cols;
    const float squares = fmaf(-mean, total.sum, total.squares);
    const float rstd = fast_rsqrt(fmaf(squares, p.inverse_cols, p.eps));
    if constexpr (kShiftAlone) {
      // A constant row gives zeros, or NaN if eps is 0.
      const float centred = -mean * rstd;
      return total.squares == 0 ? Scale{0, 0, centred}
                                : Scale{0, rstd, fmaf(-pivot, rstd, centred)};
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
      return {0, rstd_of(p, total), 0};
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
          use(piece.floats = piece.result(p, at, scale), at);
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
    largest =
        group.reduce_across_warps(Group::reduce_in_warp(reducible(largest.value)), kQuantRound);
    const float y_scale = scale_for(largest.value, 127, 1.f / 127);
    const float inverse_scale = reciprocal(y_scale);
    const auto write = [&](const auto& values, auto at) {
      store(at.in(static_cast<uint8_t*>(p.y)), at.valid, int8_codes(values, inverse_scale));
    };
    if constexpr (kKeepFloats) {
      row.each([&](auto& piece, auto at) { write(piece.floats, at); });
    } else {
      each_result(p, row, scale, write);
    }
    if (is_first_thread(row)) p.y_scale[row.span().row] = y_scale;
  }

  XB_DEVICE static void run_row(const Params& p, const T* aligned_like) {
    Row row(p, aligned_like);
    Piece<1> middle = kLayerNorm ? read_middle(p, row) : Piece<1>{};
    if constexpr (kWeightsWithRow)
      row.each([&](auto& piece, auto at) { piece.read_weights(p, at); });
    float static_scale = 0;
    if constexpr (kCodes) {
      if constexpr (!kLayerNorm) read_first_weights(p, row);
      issue_loads(p.x);  // or the row's loads would wait for the line that has p.scale
      static_scale = as_float(load_element(reinterpret_cast<const uint32_t*>(p.scale), p.scale));
    }
    // The first row prefetches the weights into L2 for all the other rows.
    if ((!kWeightsWithRow || (kQuant && kEitherWeights && p.x_scale)) && Tiling::kInRegisters &&
        __builtin_expect(row.span().row == 0, false)) {
      row.each([&](auto& piece, auto at) { piece.prefetch_weights(p, at); });
    }
    if (V > 1)
      prefetch_inputs<Tiling::kScope>(p.prefetch_plan, p.x, kResidual ? p.residual : nullptr);
    if constexpr (kServing && V > 1) prefetch_later_row<kResidual>(p, row);
    const Group group(p.shape, p.y);

    const float pivot = middle.template h<false>().at[0];
    float rstd;
    if constexpr (kCodes) {
      rstd = ServingCodes<Norm, Tiling, kLayerNorm>::write(p, group, row, pivot, static_scale);
    } else {
      const Scale scale = find_scale(p, group, row, pivot);
      if constexpr (kQuant) {
        write_quantised(p, group, row, scale);
      } else {
        write_rounded(p, row, scale);
      }
      rstd = scale.rstd;
    }
    if (!kLayerNorm && p.rstd && is_first_thread(row)) p.rstd[row.span().row] = rstd;
  }

  XB_DEVICE static void run(const Params& p) {
    if constexpr (kServing) {
      // Past the gaps before this row, x is indexed as the dense tensors are.
      Params own = p;
      own.x += uint64_t(Tiling::row_index(p.shape)) * p.gap;
      const uintptr_t like_y = reinterpret_cast<uintptr_t>(p.y) * (kQuant ? sizeof(T) : 1);
      run_row(own, reinterpret_cast<const T*>(like_y));
    } else {
      run_row(p, p.x);
    }
  }
};

}  // namespace xbench::gpu
