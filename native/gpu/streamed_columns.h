// Softmax down an axis that nothing can hold. It is read twice, in three kernels: MeasureColumns,
// JoinShares and WriteColumns.
#pragma once

#include "gpu/column_batch.h"

namespace xbench::gpu {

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
    const ColumnTeam<N, Reach::kAny> team(shape);
    RunningPartitions<N> running;
    XB_ROLLED
    for (int64_t down = 0; down < shape.cols; down += V * shape.stride) {
      ColumnBatch<T, N, V, kDropout, false> batch(p.softmax, team.place(down));
      running.add(batch);
    }
    Partition totals[N];
    running.within_warp(team, totals);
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
    across_warp(total);
    if (lane == 0) p.results[column] = inverted(total);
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
    const struct alignas(N == 1 ? sizeof(Partition) : kVectorBytes) Results {
      Partition of[N];
    } results = reinterpret_cast<const Results*>(p.figures)[lane];
    batch.template write<false>(results.of, kDropout ? share_ticket(drawn) : 0);
  }
};

}  // namespace xbench::gpu
