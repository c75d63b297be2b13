// softmax and softmax_dropout over the last axis.
#include "gpu/logits.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class T, class Tiling, bool kDropout>
struct SoftmaxRows {
  using Params = SoftmaxParams<T, RowShape>;
  using Team = RowTeam<1, Tiling::kWholeWarps>;
  static constexpr bool kLean =
      !Tiling::kRagged && Tiling::kVectors == 1 && (!kDropout || sizeof(T) == 4);
  static constexpr bool kKeep = Tiling::kHeld && Tiling::kVectors * kVector<T> <= 32;

  template <int N>
  struct Piece : Logits<T, N, kDropout> {};
  using Row = typename Tiling::template Row<Piece, Params>;

  // One exp an element: it is taken against the warp's maximum, and rescaled to the row's.
  XB_DEVICE static void run_kept(const Params& p, Row& row, uint32_t drawn) {
    constexpr bool kPacked = !kDropout && sizeof(T) == 2;
    Maximum highest;
    if constexpr (kPacked) highest = {packed_maximum(row)};
    row.each([&](auto& piece, auto at) {
      piece.kept = piece.scores(p);
      piece.write_scores(p, at, piece.kept);
      if constexpr (!kPacked) {
        XB_UNROLL
        for (float v : piece.kept.at) highest.merge({v});
      }
    });
    highest = Team::within_warp(highest);
    Sum sum;
    row.each([&](auto& piece, auto) {
      float part = 0;
      XB_UNROLL
      for (float& v : piece.kept.at) part += v = exp_below(v, highest.value);
      sum.value += part;
    });
    const Partition total =
        Team::across_warps(p.shape, Partition{highest.value, Team::within_warp(sum).value}, 0);
    const float factor = exp_below(highest.value, total.maximum) * reciprocal(total.sum);
    const uint32_t ticket = kDropout ? share_ticket(drawn) : 0;
    row.each([&](auto& piece, auto at) {
      XB_UNROLL
      for (float& v : piece.kept.at) v *= factor;
      piece.write_probs(p, at, piece.kept, ticket);
    });
  }

  // Two elements an instruction, and none to widen them.
  XB_DEVICE static float packed_maximum(Row& row) {
    static_assert(!kDropout);
    Pack<T, 2> pair{{kMinusInfinity<T>}};
    row.each([&](auto& piece, auto) {
      XB_UNROLL
      for (uint32_t word : piece.x.word) {
        raise(pair, {{piece.x.kBytes == 2 ? word << 16 | uint16_t(word) : word}});
      }
    });
    return fmaxf(fmaxf(widen(pair).at[0], widen(pair).at[1]), -FLT_MAX);
  }

  XB_DEVICE static void run_twice(const Params& p, Row& row, uint32_t drawn) {
    Partition total;
    if constexpr (Tiling::kHeld) total.maximum = packed_maximum(row);
    row.each([&](auto& piece, auto) {
      const auto scores = piece.scores(p);
      float highest = total.maximum;
      if constexpr (!Tiling::kHeld) {
        XB_UNROLL
        for (float v : scores.at) highest = fmaxf(highest, v);
        total.raise_to(highest);
      }
      float part = 0;
      XB_UNROLL
      for (float v : scores.at) part += exp_below(v, highest);
      total.sum += part;
    });
    total = Team::across_warps(p.shape, Team::within_warp(total), 0);
    const float factor = reciprocal(total.sum);
    const uint32_t ticket = kDropout ? share_ticket(drawn) : 0;
    row.each([&](auto& piece, auto at) {
      auto values = piece.template scores<Tiling::kHeld>(p);
      piece.write_scores(p, at, values);
      XB_UNROLL
      for (float& v : values.at) v = exp_below(v, total.maximum) * factor;
      piece.write_probs(p, at, values, ticket);
    });
  }

  XB_DEVICE static void run(const Params& p) {
    Row row(p);
    const uint32_t drawn = kDropout ? draw_ticket(p.dropout) : 0;
    Team::open(p.shape);
    if constexpr (kKeep) {
      run_kept(p, row, drawn);
    } else {
      run_twice(p, row, drawn);
    }
  }
};

template <class T, bool kDropout>
int launch_rows_form(const xbench_args& args, const RowPlan& plan) {
  return with_tiling<T, kDropout ? Form::kFused : Form::kSoftmax>(plan, [&](auto tiling) {
    using Kernel = SoftmaxRows<T, decltype(tiling), kDropout>;
    return launch<Kernel>(plan.grid, softmax_params<T>(args, plan.shape), args.stream);
  });
}

int launch_softmax_rows(const xbench_args& args, const Limits& limits) {
  const RowPlan plan = plan_rows(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    return args.op == XBENCH_SOFTMAX ? launch_rows_form<T, false>(args, plan)
                                     : launch_rows_form<T, true>(args, plan);
  });
}

}  // namespace xbench::gpu
