// Softmax over an axis too long for a cluster's registers, in one cooperative launch with one block
// per SM. Each thread copies its pieces into a ring buffer in shared memory, and updates its maxima
// and sums as they arrive. After a grid-wide barrier it goes through the pieces backwards to write
// the result. Only the pieces that were overwritten in the ring are read from global memory again.
#pragma once

#include <async_copy.h>

#include "gpu/column_batch.h"

namespace xbench::gpu {

template <class T>
struct SharedMemoryColumns {
  struct Params {
    SoftmaxParams<T, ColumnShape> softmax;
    MaxAndSum* partials;
    int batches;  // in the ring
  };

  static constexpr int kThreadsPerSm = kRingThreads;
  static constexpr int N = kVector<T>;
  static constexpr int V = kRingBatch;
  using Batch = ColumnBatch<T, N, V, false, false>;
  using Position = ColumnPosition<int64_t>;

  // A thread reads only what it copied itself, so the ring needs no barrier.
  class Ring {
   public:
    XB_DEVICE Ring(const Params& p, Position first)
        : p_(p.softmax), first_(first), size_(p.batches) {}

    XB_DEVICE int after(int slot) const { return slot + 1 == size_ ? 0 : slot + 1; }
    XB_DEVICE int before(int slot) const { return (slot == 0 ? size_ : slot) - 1; }

    // A batch before the first or after the last is empty, but still counts as one in flight.
    XB_DEVICE void fetch(int batch, int slot) const {
      Position at = position(batch);
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        copy_to_shared(cell(slot, i), at.in(p_.x), at.valid && batch >= 0);
        at = at.below(p_.shape);
      }
      commit_copies();
    }

    XB_DEVICE Batch take(int batch, int slot) const {
      wait_for_copies<kBatchesInFlight - 1>();
      return Batch(p_, position(batch), [&](auto& piece, Position at, int i) {
        XB_UNROLL
        for (uint32_t& word : piece.x.word) word = kMinusInfinity<T>;
        if (at.valid) load_shared(piece.x.word, cell(slot, i));
      });
    }

   private:
    XB_DEVICE Position position(int batch) const {
      const int left = first_.left - batch * V * p_.shape.stride;
      return {first_.offset + batch * V * p_.shape.step, left, first_.valid && left > 0};
    }

    XB_DEVICE static char* cell(int slot, int i) {
      return dynamic_shared<char>() + ((slot * V + i) * kRingThreads + threadIdx.x) * kVectorBytes;
    }

    const SoftmaxParams<T, ColumnShape>& p_;
    Position first_;
    int size_;
  };

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const ColumnGroup<N, Scope::kAny> group(shape, p.batches * V * kRingThreads * kVectorBytes);
    const Ring ring(p, group.position(0));
    const int batches = (int(shape.cols) - 1) / (V * shape.stride) + 1;
    XB_UNROLL
    for (int i = 0; i < kBatchesInFlight; ++i) ring.fetch(i, i);

    OnlineSoftmax<N> running;
    int slot = 0;
    int free_slot = ring.after(kBatchesInFlight - 1);
    XB_NO_UNROLL
    for (int i = 0; i < batches; ++i) {
      Batch batch = ring.take(i, slot);
      ring.fetch(i + kBatchesInFlight, free_slot);
      running.add(batch);
      slot = ring.after(slot);
      free_slot = ring.after(free_slot);
    }

    MaxAndSum totals[N];
    running.reduce_in_warp(group, totals);
    group.write_partials(totals, p.partials);
    sync_grid();
    group.read_partials(totals, p.partials);
    XB_NO_UNROLL
    for (int i = batches - 1; i >= 0; --i) {
      slot = ring.before(slot);
      Batch batch = ring.take(i, slot);
      ring.fetch(i - p.batches, slot);
      batch.template write<false>(totals, 0);
    }
  }
};

}  // namespace xbench::gpu
