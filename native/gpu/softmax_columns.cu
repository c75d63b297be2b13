// softmax and softmax_dropout over an axis other than the last.
#include "gpu/column_team.h"
#include "gpu/logits.h"

namespace xbench::gpu {

// The maximum of each of N columns, without widening them.
template <class T, int N>
struct PackedMaximum {
  Pack<T, N> pack;

  XB_DEVICE PackedMaximum from_lane(int bit) const {
    PackedMaximum other = *this;
    XB_UNROLL
    for (uint32_t& word : other.pack.word) word = as_bits(shuffle_xor(as_float(word), bit));
    return other;
  }
  XB_DEVICE void merge(const PackedMaximum& other) { raise(pack, other.pack); }
};

// V pieces of one thread, one below the other. Each of its N columns has its own statistics.
template <class T, int N, int V, bool kDropout, bool kKeep, Cache kCache = Cache::kOnce>
class ColumnBatch {
 public:
  using Params = SoftmaxParams<T, ColumnShape>;

  XB_DEVICE ColumnBatch(const Params& params, const ColumnTeam<N>& team, int64_t down)
      : p_(params), team_(team), first_(team.place(down)) {
    each([&](auto& piece, auto at) { piece.template read<kCache>(p_, at); });
  }

  // To the largest score of the thread, or with kWarp that of the warp.
  template <bool kWarp>
  XB_DEVICE void raise(Maximum (&highest)[N]) {
    const auto take = [&](const Floats<N>& scores) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) highest[i].merge({scores.at[i]});
    };
    if constexpr (kDropout) {
      each([&](auto& piece, auto at) {
        take(piece.kept = piece.scores(p_));
        if constexpr (kKeep) piece.write_scores(p_, at, piece.kept);
      });
      if constexpr (kWarp) team_.within_warp(highest);
    } else {
      PackedMaximum<T, N> packed[1] = {{pieces_[0].x}};
      XB_UNROLL
      for (int i = 1; i < V; ++i) packed[0].merge({pieces_[i].x});
      if constexpr (kWarp) team_.within_warp(packed);
      take(widen(packed[0].pack));
    }
  }

  XB_DEVICE void add(const Maximum (&highest)[N], Sum (&sums)[N]) {
    each([&](auto& piece, auto) {
      if constexpr (!kDropout) piece.kept = piece.scores(p_);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.kept.at[i];
        v = exp_below(v, highest[i].value);
        sums[i].value += v;
      }
    });
  }

  // Each probability is exp(score - highest) * factor. A kept piece already holds that exp.
  template <bool kAgain>
  XB_DEVICE void write(const Maximum (&highest)[N], const float (&factors)[N], uint32_t ticket) {
    each([&](auto& piece, auto at) {
      if constexpr (!kKeep) {
        piece.kept = piece.template scores<kAgain>(p_);
        piece.write_scores(p_, at, piece.kept);
      }
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        float& v = piece.kept.at[i];
        v = (kKeep ? v : exp_below(v, highest[i].value)) * factors[i];
      }
      piece.write_probs(p_, at, piece.kept, ticket);
    });
  }

 private:
  template <class Visit>
  XB_DEVICE void each(Visit visit) {
    ColumnPlace at = first_;
    XB_UNROLL
    for (auto& piece : pieces_) {
      visit(piece, at);
      at = team_.below(at);
    }
  }

  const Params& p_;
  const ColumnTeam<N>& team_;
  ColumnPlace first_;
  Logits<T, N, kDropout> pieces_[V];
};

template <int N>
XB_DEVICE void join(const Maximum (&highest)[N], const Sum (&sums)[N], Partition (&totals)[N]) {
  XB_UNROLL
  for (int i = 0; i < N; ++i) totals[i] = {highest[i].value, sums[i].value};
}

// The whole tile is in registers, and is read once.
template <class T, int N, int V, bool kDropout>
struct HeldColumns {
  using Params = SoftmaxParams<T, ColumnShape>;
  static constexpr bool kKeep = V * N <= 16 || sizeof(T) == 4;

  XB_DEVICE static void run(const Params& p) {
    const ColumnTeam<N> team(p.shape);
    ColumnBatch<T, N, V, kDropout, kKeep> batch(p, team, 0);
    const uint32_t drawn = kDropout ? draw_ticket(p.dropout) : 0;
    team.open_cluster();

    Maximum highest[N];
    batch.template raise<true>(highest);
    Sum sums[N];
    batch.add(highest, sums);
    team.within_warp(sums);
    Partition totals[N];
    join(highest, sums, totals);
    team.across_warps(totals);

    float factors[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      factors[i] = reciprocal(totals[i].sum);
      if (kKeep) factors[i] *= exp_below(highest[i].value, totals[i].maximum);
      highest[i].value = totals[i].maximum;
    }
    batch.template write<true>(highest, factors, kDropout ? share_ticket(drawn) : 0);
  }
};

enum class Pass { kBoth, kFirst, kSecond };

// The tile is read twice. The second pass runs backwards, to start with what the cache still has.
template <class T, int N, bool kDropout>
struct StreamedColumns {
  struct Params {
    SoftmaxParams<T, ColumnShape> softmax;
    Pass pass;
  };
  static constexpr int V = (N == 1 ? 8 : 4) / (kDropout ? 2 : 1);
  template <Cache kCache>
  using Batch = ColumnBatch<T, N, V, kDropout, false, kCache>;

  XB_DEVICE static void measure(const Params& p, const ColumnTeam<N>& team,
                                Partition (&totals)[N]) {
    Maximum highest[N];
    Sum sums[N];
    const auto rescale = [&] {
      XB_UNROLL
      for (int i = 0; i < N; ++i) sums[i].value *= exp_below(totals[i].maximum, highest[i].value);
    };
    XB_ROLLED
    for (int64_t down = 0; down < p.softmax.shape.cols; down += V * team.stride()) {
      Batch<Cache::kReused> batch(p.softmax, team, down);
      batch.template raise<false>(highest);
      rescale();
      batch.add(highest, sums);
      join(highest, sums, totals);
    }
    team.within_warp(highest);
    rescale();
    team.within_warp(sums);
    join(highest, sums, totals);
  }

  XB_DEVICE static void run(const Params& p) {
    const ColumnTeam<N> team(p.softmax.shape);
    Partition totals[N];
    if (p.pass == Pass::kSecond) {
      team.read_partials(totals);
    } else {
      measure(p, team, totals);
      if (p.pass == Pass::kFirst) return team.write_partials(totals);
      team.across_warps(totals);
    }

    const uint32_t ticket = kDropout ? share_ticket(draw_ticket(p.softmax.dropout)) : 0;
    Maximum highest[N];
    float factors[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      highest[i].value = totals[i].maximum;
      factors[i] = reciprocal(totals[i].sum);
    }
    const int step = V * team.stride();
    XB_ROLLED
    for (int64_t down = (p.softmax.shape.cols - 1) / step * step; down >= 0; down -= step) {
      Batch<Cache::kOnce>(p.softmax, team, down).template write<false>(highest, factors, ticket);
    }
  }
};

template <class T, int N, bool kDropout>
int launch_columns_form(const xbench_args& args, const ColumnPlan& plan) {
  auto* partials = reinterpret_cast<Partition*>(reinterpret_cast<uintptr_t>(args.workspace) +
                                                kPartialsOffsetBytes);
  const int64_t stride = plan.grid.blocks[0] * plan.grid.threads[0] >> plan.lane_bits;
  const auto params = softmax_params<T>(
      args, ColumnShape{args.cols, args.inner, stride * args.inner, args.rows * (args.inner / N),
                        plan.lane_bits, plan.part_bits, partials});
  if (plan.vectors == 0) {
    using Kernel = StreamedColumns<T, N, kDropout>;
    if (plan.grid.blocks[0] == 1) {
      return launch<Kernel>(plan.grid, {params, Pass::kBoth}, args.stream);
    }
    const int status = launch<Kernel>(plan.grid, {params, Pass::kFirst}, args.stream);
    return status ? status : launch<Kernel>(plan.grid, {params, Pass::kSecond}, args.stream);
  }
  const auto held = [&](auto kernel) {
    return launch<decltype(kernel)>(plan.grid, params, args.stream);
  };
  if (plan.vectors == 2) return held(HeldColumns<T, N, 2, kDropout>{});
  if constexpr (N > 1) {
    if (plan.vectors == 1) return held(HeldColumns<T, N, 1, kDropout>{});
    if constexpr (!kDropout) {
      if (plan.vectors == 4) return held(HeldColumns<T, N, 4, kDropout>{});
    }
  }
  return held(HeldColumns<T, N, kDropout ? (N > 1 ? 2 : 4) : 8, kDropout>{});
}

int launch_softmax_columns(const xbench_args& args, const Limits& limits) {
  const ColumnPlan plan = plan_columns(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    if (args.op == XBENCH_SOFTMAX) {
      return plan.aligned ? launch_columns_form<T, kVector<T>, false>(args, plan)
                          : launch_columns_form<T, 1, false>(args, plan);
    }
    return plan.aligned ? launch_columns_form<T, kVector<T>, true>(args, plan)
                        : launch_columns_form<T, 1, true>(args, plan);
  });
}

}  // namespace xbench::gpu
