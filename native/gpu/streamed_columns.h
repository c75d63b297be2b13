// Softmax over an axis too long for registers or shared memory. The input is read twice, in three
// kernels: ReduceColumns, MergePartials and WriteColumns.
#pragma once

#include "gpu/column_batch.h"

namespace xbench::gpu {

template <class T>
struct StreamedParams {
  SoftmaxParams<T, ColumnShape> softmax;
  MaxAndSum* stats;
};

template <int N, bool kDropout>
constexpr int kStreamedBatch = (N == 1 ? 8 : 4) / (kDropout ? 2 : 1);

template <class T, int N, bool kDropout>
struct ReduceColumns {
  using Params = StreamedParams<T>;
  static constexpr int V = kStreamedBatch<N, kDropout>;

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const ColumnGroup<N, Scope::kAny> group(shape);
    OnlineSoftmax<N> running;
    XB_NO_UNROLL
    for (int64_t down = 0; down < shape.cols; down += V * shape.stride) {
      ColumnBatch<T, N, V, kDropout, false> batch(p.softmax, group.position(down));
      running.add(batch);
    }
    MaxAndSum totals[N];
    running.reduce_in_warp(group, totals);
    group.write_partials(totals, p.stats);
  }
};

// One warp per column. The result holds the reciprocal of the sum.
struct MergePartials {
  struct Params {
    const MaxAndSum* partials;
    MaxAndSum* results;
    int columns;
    int blocks;
  };

  XB_DEVICE static void run(const Params& p) {
    const int64_t column = group_index() / warp_width();
    const int lane = group_index() % warp_width();
    if (column >= p.columns) return;
    MaxAndSum total;
    for (int i = lane; i < p.blocks; i += warp_width())
      total.merge(p.partials[column * p.blocks + i]);
    warp_reduce(total);
    if (lane == 0) p.results[column] = inverted(total);
  }
};

// Goes through memory in descending address order, so that it starts with the data that is still in
// the cache.
template <class T, int N, bool kDropout>
struct WriteColumns {
  using Params = StreamedParams<T>;
  static constexpr int V = kStreamedBatch<N, kDropout>;

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const uint64_t blocks = gridDim.y * gridDim.z;
    const uint64_t index = (blocks - 1) * blockDim.y - group_index() + 2 * threadIdx.y;
    const int64_t lane = index % uint64_t(shape.lanes);
    ColumnBatch<T, N, V, kDropout, false> batch(
        p.softmax, column_position<N>(shape, lane, index / uint64_t(shape.lanes) * V));
    const uint32_t fetched_offset = kDropout ? fetch_rng_offset(p.softmax.dropout) : 0;
    const struct alignas(N == 1 ? sizeof(MaxAndSum) : kVectorBytes) Results {
      MaxAndSum of[N];
    } results = reinterpret_cast<const Results*>(p.stats)[lane];
    batch.template write<false>(results.of, kDropout ? broadcast_rng_offset(fetched_offset) : 0);
  }
};

}  // namespace xbench::gpu
