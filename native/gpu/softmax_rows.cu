// softmax and softmax_dropout over the last axis.
#include "gpu/logits.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class T, class Tiling, bool kDropout>
struct SoftmaxRows {
  using Params = SoftmaxParams<T, RowShape>;
  using Team = RowTeam<Tiling::kReach, 1>;
  static constexpr int kResident =
      (!Tiling::kRagged && Tiling::kVectors == 1 ? 2 : 1) * kMaxThreads;
  static constexpr bool kKeep = Tiling::kHeld && Tiling::kVectors * Tiling::N <= 32;

  template <int N>
  struct Piece : Logits<T, N, kDropout> {};
  using Row = typename Tiling::template Row<Piece, Params>;

  // What turns exp(score - maximum) into a probability, for the warp's own maximum.
  XB_DEVICE static float factor_for(const Team& team, Partition own) {
    if (Tiling::kReach <= Reach::kWarp) return reciprocal(own.sum);
    const auto against_own = [&](Partition other) { return other.against(own.maximum); };
    return reciprocal(team.across_warps(own, 0, against_own).value);
  }

  // One exp an element.
  XB_DEVICE static void run_kept(const Params& p, const Team& team, Row& row, uint32_t drawn) {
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
      float part = kNothing;
      XB_UNROLL
      for (float& v : piece.kept.at) part += v = exp_below(v, highest.value);
      sum.value += part;
    });
    const float factor = factor_for(team, {highest.value, Team::within_warp(sum).value});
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
      const uint32_t first = piece.x.word[0];
      Pack<T, 2> own{{piece.x.kBytes == 2 ? first << 16 | uint16_t(first) : first}};
      XB_UNROLL
      for (int i = 1; i < piece.x.kWords; ++i) raise(own, {{piece.x.word[i]}});
      raise(pair, own);
    });
    return fmaxf(fmaxf(widen(pair).at[0], widen(pair).at[1]), -FLT_MAX);
  }

  XB_DEVICE static void run_twice(const Params& p, const Team& team, Row& row, uint32_t drawn) {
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
    total = Team::within_warp(total);
    const float factor = factor_for(team, total);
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
    if (kDropout || Tiling::kVectors > 1)
      look_ahead<Tiling::kReach>(p.ahead, p.x, kDropout ? p.mask : nullptr);
    const Team team(p.shape, p.y);
    if constexpr (kKeep) {
      run_kept(p, team, row, drawn);
    } else {
      run_twice(p, team, row, drawn);
    }
  }
};

template <class T, Form kForm>
int launch_rows_form(const xbench_args& args, const RowPlan& plan) {
  return with_tiling<T, kForm>(plan, [&](auto tiling) {
    using Kernel = SoftmaxRows<T, decltype(tiling), kForm == kSoftmaxDropout>;
    return launch<Kernel>(plan.grid, softmax_params<T>(args, plan.shape, plan.ahead), args.stream);
  });
}

int launch_softmax_rows(const xbench_args& args, const Limits& limits) {
  const RowPlan plan = plan_rows(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    return args.op == XBENCH_SOFTMAX ? launch_rows_form<T, kSoftmax>(args, plan)
                                     : launch_rows_form<T, kSoftmaxDropout>(args, plan);
  });
}

}  // namespace xbench::gpu
