// softmax and softmax_dropout over an axis other than the last.
#include "gpu/column_batch.h"

namespace xbench::gpu {

// The whole tile is in registers, and is read once.
template <class T, int N, int V, bool kDropout>
struct HeldColumns {
  using Params = SoftmaxParams<T, ColumnShape>;
  static constexpr bool kKeep = kDropout || V * N <= 16 || sizeof(T) == 4;

  XB_DEVICE static void run(const Params& p) {
    const ColumnTeam<N> team(p.shape);
    ColumnBatch<T, N, V, kDropout, kKeep> batch(p, team.place(0));
    const uint32_t drawn = kDropout ? draw_ticket(p.dropout) : 0;
    team.open_cluster();

    Maximum highest[N];
    batch.template raise<true>(highest);
    Sum sums[N];
    batch.add(highest, sums);
    team.within_warp(sums);
    float factors[N];
    if (int(blockDim.x) <= warp_width()) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) factors[i] = reciprocal(sums[i].value);
    } else {
      Partition totals[N];
      join(highest, sums, totals);
      team.across_warps(totals);
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        factors[i] = reciprocal(totals[i].sum);
        if (kKeep) factors[i] *= exp_below(highest[i].value, totals[i].maximum);
        highest[i].value = totals[i].maximum;
      }
    }
    batch.template write<true>(highest, factors, kDropout ? share_ticket(drawn) : 0);
  }
};

// An axis too long for that is read twice, in three kernels: MeasureColumns, JoinShares and
// WriteColumns.
template <class T>
struct StreamedParams {
  SoftmaxParams<T, ColumnShape> softmax;
  Partition* figures;
};

template <int N, bool kDropout>
constexpr int kStreamedBatch = (N == 1 ? 8 : 4) / (kDropout ? 2 : 1);

template <class T, int N, bool kDropout>
struct MeasureColumns {
  using Params = StreamedParams<T>;
  static constexpr int V = kStreamedBatch<N, kDropout>;

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const ColumnTeam<N> team(shape);
    Maximum highest[N];
    Sum sums[N];
    Partition totals[N];
    const auto rescale = [&] {
      XB_UNROLL
      for (int i = 0; i < N; ++i) sums[i].value *= exp_below(totals[i].maximum, highest[i].value);
    };
    XB_ROLLED
    for (int64_t down = 0; down < shape.cols; down += V * shape.stride) {
      ColumnBatch<T, N, V, kDropout, false> batch(p.softmax, team.place(down));
      batch.template raise<false>(highest);
      rescale();
      batch.add(highest, sums);
      join(highest, sums, totals);
    }
    team.within_warp(highest);
    rescale();
    team.within_warp(sums);
    join(highest, sums, totals);
    team.write_shares(totals, p.figures);
  }
};

// A warp to a column. Its result holds the reciprocal of the sum.
struct JoinShares {
  struct Params {
    const Partition* shares;
    Partition* results;
    int columns;
    int blocks;
  };

  XB_DEVICE static void run(const Params& p) {
    const int64_t column = team_index() / warp_width();
    const int lane = team_index() % warp_width();
    if (column >= p.columns) return;
    Partition total;
    for (int i = lane; i < p.blocks; i += warp_width())
      total.merge(p.shares[column * p.blocks + i]);
    total.across(warp_width());
    if (lane == 0) p.results[column] = {total.maximum, reciprocal(total.sum)};
  }
};

// In the order of memory, like a copy, but backwards: it starts with what the cache still has.
template <class T, int N, bool kDropout>
struct WriteColumns {
  using Params = StreamedParams<T>;
  static constexpr int V = kStreamedBatch<N, kDropout>;

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const uint64_t blocks = gridDim.y * gridDim.z;
    const uint64_t index = (blocks - 1) * blockDim.y - team_index() + 2 * threadIdx.y;
    const int64_t lane = index % uint64_t(shape.lanes);
    ColumnBatch<T, N, V, kDropout, false> batch(
        p.softmax, column_place<N>(shape, lane, index / uint64_t(shape.lanes) * V));
    const uint32_t drawn = kDropout ? draw_ticket(p.softmax.dropout) : 0;
    Maximum highest[N];
    float factors[N];
    struct alignas(N == 1 ? sizeof(Partition) : kVectorBytes) Results {
      Partition of[N];
    } results = reinterpret_cast<const Results*>(p.figures)[lane];
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      highest[i].value = results.of[i].maximum;
      factors[i] = results.of[i].sum;
    }
    batch.template write<false>(highest, factors, kDropout ? share_ticket(drawn) : 0);
  }
};

template <class T, int N, bool kDropout>
int stream_columns(const xbench_args& args, const Limits& limits, const Grid& grid,
                   SoftmaxParams<T, ColumnShape> params) {
  if (!args.workspace) return XBENCH_UNSUPPORTED;
  char* workspace = static_cast<char*>(args.workspace);
  auto* results = reinterpret_cast<Partition*>(workspace + kResultsOffsetBytes);
  auto* shares = reinterpret_cast<Partition*>(workspace + kSharesOffsetBytes);
  const int64_t lanes = params.shape.lanes;
  const int64_t batches = (args.cols - 1) / kStreamedBatch<N, kDropout> + 1;
  for (int64_t first = 0; first < lanes; first += kSlabColumns / N) {
    params.shape.first_lane = first;
    params.shape.lanes = std::min(lanes - first, kSlabColumns / N);
    int status = launch<MeasureColumns<T, N, kDropout>>(grid, {params, shares}, args.stream);
    if (status) return status;

    const int columns = static_cast<int>(params.shape.lanes * N);
    status = launch<JoinShares>(plan_loners(columns * limits.warp, limits),
                                {shares, results, columns, int(grid.blocks[0])}, args.stream);
    if (status) return status;

    auto adjacent = params;
    adjacent.shape.stride = 1;
    adjacent.shape.step = args.inner;
    status = launch<WriteColumns<T, N, kDropout>>(plan_loners(batches * params.shape.lanes, limits),
                                                  {adjacent, results}, args.stream);
    if (status) return status;
  }
  return XBENCH_OK;
}

template <class T, int N, bool kDropout>
int launch_columns_form(const xbench_args& args, const Limits& limits, const ColumnPlan& plan) {
  const int stride = plan.grid.blocks[0] * plan.grid.threads[0] >> plan.lane_bits;
  const auto params = softmax_params<T>(
      args, ColumnShape{args.cols, args.inner, stride * args.inner, 0, args.rows * (args.inner / N),
                        stride, plan.lane_bits, plan.part_bits});
  if (plan.vectors == 0) return stream_columns<T, N, kDropout>(args, limits, plan.grid, params);
  if constexpr (N > 1 && kDropout) {
    if (plan.vectors == 2)
      return launch<HeldColumns<T, N, 2, kDropout>>(plan.grid, params, args.stream);
  }
  using Held = HeldColumns<T, N, column_vectors(kDropout, N > 1), kDropout>;
  return launch<Held>(plan.grid, params, args.stream);
}

int launch_softmax_columns(const xbench_args& args, const Limits& limits) {
  const ColumnPlan plan = plan_columns(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    if (args.op == XBENCH_SOFTMAX) {
      return plan.wide ? launch_columns_form<T, kVector<T>, false>(args, limits, plan)
                       : launch_columns_form<T, 1, false>(args, limits, plan);
    }
    return plan.wide ? launch_columns_form<T, kVector<T>, true>(args, limits, plan)
                     : launch_columns_form<T, 1, true>(args, limits, plan);
  });
}

}  // namespace xbench::gpu
