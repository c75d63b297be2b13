// softmax and softmax_dropout over the last axis.
#include "gpu/logits.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class T, class Tiling, bool kDropout>
struct SoftmaxRows {
  using Params = SoftmaxParams<T, RowShape>;
  using Group = RowGroup<Tiling::kScope, 1>;
  static constexpr int kThreadsPerSm =
      (!Tiling::kUnaligned && Tiling::kVectors == 1 ? 2 : 1) * kMaxThreads;
  static constexpr bool kKeepFloats = Tiling::kInRegisters && Tiling::kVectors * Tiling::N <= 32;

  template <int N>
  struct Piece : Logits<T, N, kDropout> {};
  using Row = typename Tiling::template Row<Piece, Params>;

  // What turns exp(score - maximum) into a probability, for the warp's own maximum.
  XB_DEVICE static float factor_for(const Group& group, MaxAndSum own) {
    if (Tiling::kScope <= Scope::kWarp) return reciprocal(own.sum);
    const auto relative_to_own = [&](MaxAndSum other) {
      return other.sum_relative_to(own.maximum);
    };
    return reciprocal(group.reduce_across_warps(own, 0, relative_to_own).value);
  }

  // One exp an element.
  XB_DEVICE static void run_with_one_exp(const Params& p, const Group& group, Row& row,
                                         uint32_t fetched_offset) {
    constexpr bool kPacked = !kDropout && sizeof(T) == 2;
    Maximum highest;
    if constexpr (kPacked) highest = {packed_maximum(row)};
    row.each([&](auto& piece, auto at) {
      piece.floats = piece.scores(p);
      piece.write_scores(p, at, piece.floats);
      if constexpr (!kPacked) {
        XB_UNROLL
        for (float v : piece.floats.at) highest.merge({v});
      }
    });
    highest = Group::reduce_in_warp(highest);
    Sum sum;
    row.each([&](auto& piece, auto) {
      float part = kSumIdentity;
      XB_UNROLL
      for (float& v : piece.floats.at) part += v = exp_minus_max(v, highest.value);
      sum.value += part;
    });
    const float factor = factor_for(group, {highest.value, Group::reduce_in_warp(sum).value});
    const uint32_t rng_offset = kDropout ? broadcast_rng_offset(fetched_offset) : 0;
    row.each([&](auto& piece, auto at) {
      XB_UNROLL
      for (float& v : piece.floats.at) v *= factor;
      piece.write_probs(p, at, piece.floats, rng_offset);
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
      for (int i = 1; i < piece.x.kWords; ++i) update_max(own, {{piece.x.word[i]}});
      update_max(pair, own);
    });
    return fmaxf(fmaxf(widen(pair).at[0], widen(pair).at[1]), -FLT_MAX);
  }

  XB_DEVICE static void run_with_two_exps(const Params& p, const Group& group, Row& row,
                                          uint32_t fetched_offset) {
    MaxAndSum total;
    if constexpr (Tiling::kInRegisters) total.maximum = packed_maximum(row);
    row.each([&](auto& piece, auto) {
      const auto scores = piece.scores(p);
      float highest = total.maximum;
      if constexpr (!Tiling::kInRegisters) {
        XB_UNROLL
        for (float v : scores.at) highest = fmaxf(highest, v);
        total.rescale_to(highest);
      }
      float part = 0;
      XB_UNROLL
      for (float v : scores.at) part += exp_minus_max(v, highest);
      total.sum += part;
    });
    total = Group::reduce_in_warp(total);
    const float factor = factor_for(group, total);
    const uint32_t rng_offset = kDropout ? broadcast_rng_offset(fetched_offset) : 0;
    row.each([&](auto& piece, auto at) {
      auto values = piece.template scores<Tiling::kInRegisters>(p);
      piece.write_scores(p, at, values);
      XB_UNROLL
      for (float& v : values.at) v = exp_minus_max(v, total.maximum) * factor;
      piece.write_probs(p, at, values, rng_offset);
    });
  }

  XB_DEVICE static void run(const Params& p) {
    Row row(p);
    const uint32_t fetched_offset = kDropout ? fetch_rng_offset(p.dropout) : 0;
    if (kDropout || Tiling::kVectors > 1)
      prefetch_inputs<Tiling::kScope>(p.prefetch_plan, p.x, kDropout ? p.mask : nullptr);
    const Group group(p.shape, p.y);
    if constexpr (kKeepFloats) {
      run_with_one_exp(p, group, row, fetched_offset);
    } else {
      run_with_two_exps(p, group, row, fetched_offset);
    }
  }
};

template <class T, Form kForm>
int launch_rows_form(const xbench_args& args, const RowPlan& plan) {
  return with_tiling<T, kForm>(plan, [&](auto tiling) {
    using Kernel = SoftmaxRows<T, decltype(tiling), kForm == kSoftmaxDropout>;
    return launch<Kernel>(plan.grid, softmax_params<T>(args, plan.shape, plan.prefetch_plan),
                          args.stream);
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
