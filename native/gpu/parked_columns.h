// Softmax down an axis too long for a cluster's registers, in one launch of one block a processor.
// Each thread copies its pieces into a ring in shared memory, measuring them as they land. Once the
// blocks have met it goes back through them, and only those that the ring dropped are read again.
#pragma once

#include <parking.h>

#include "gpu/column_batch.h"

namespace xbench::gpu {

template <class T>
struct ParkedColumns {
  struct Params {
    SoftmaxParams<T, ColumnShape> softmax;
    Partition* shares;
    int batches;  // in the ring
  };

  static constexpr int kResident = kParkedThreads;
  static constexpr int N = kVector<T>;
  static constexpr int V = kParkedBatch;
  using Batch = ColumnBatch<T, N, V, false, false>;
  using Place = ColumnPlace<int64_t>;

  // A thread reads only what it copied itself, so the ring needs no barrier.
  class Ring {
   public:
    XB_DEVICE Ring(const Params& p, Place first) : p_(p.softmax), first_(first), size_(p.batches) {}

    XB_DEVICE int after(int slot) const { return slot + 1 == size_ ? 0 : slot + 1; }
    XB_DEVICE int before(int slot) const { return (slot == 0 ? size_ : slot) - 1; }

    // A batch before the first or after the last is empty, but still counts as one in flight.
    XB_DEVICE void fetch(int batch, int slot) const {
      Place at = place(batch);
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        copy_to_shared(cell(slot, i), at.in(p_.x), at.valid && batch >= 0);
        at = at.below(p_.shape);
      }
      close_copies();
    }

    XB_DEVICE Batch take(int batch, int slot) const {
      await_copies<kBatchesInFlight - 1>();
      return Batch(p_, place(batch), [&](auto& piece, Place at, int i) {
        XB_UNROLL
        for (uint32_t& word : piece.x.word) word = kMinusInfinity<T>;
        if (at.valid) load_shared(piece.x.word, cell(slot, i));
      });
    }

   private:
    XB_DEVICE Place place(int batch) const {
      const int left = first_.left - batch * V * p_.shape.stride;
      return {first_.offset + batch * V * p_.shape.step, left, first_.valid && left > 0};
    }

    XB_DEVICE static char* cell(int slot, int i) {
      return dynamic_shared<char>() +
             ((slot * V + i) * kParkedThreads + threadIdx.x) * kVectorBytes;
    }

    const SoftmaxParams<T, ColumnShape>& p_;
    Place first_;
    int size_;
  };

  XB_DEVICE static void run(const Params& p) {
    const ColumnShape& shape = p.softmax.shape;
    const ColumnTeam<N, Reach::kAny> team(shape, p.batches * V * kParkedThreads * kVectorBytes);
    const Ring ring(p, team.place(0));
    const int batches = (int(shape.cols) - 1) / (V * shape.stride) + 1;
    XB_UNROLL
    for (int i = 0; i < kBatchesInFlight; ++i) ring.fetch(i, i);

    RunningPartitions<N> running;
    int slot = 0;
    int vacant = ring.after(kBatchesInFlight - 1);
    XB_ROLLED
    for (int i = 0; i < batches; ++i) {
      Batch batch = ring.take(i, slot);
      ring.fetch(i + kBatchesInFlight, vacant);
      running.add(batch);
      slot = ring.after(slot);
      vacant = ring.after(vacant);
    }

    Partition totals[N];
    running.within_warp(team, totals);
    team.write_shares(totals, p.shares);
    sync_grid();
    team.read_shares(totals, p.shares);
    XB_ROLLED
    for (int i = batches - 1; i >= 0; --i) {
      slot = ring.before(slot);
      Batch batch = ring.take(i, slot);
      ring.fetch(i - p.batches, slot);
      batch.template write<false>(totals, 0);
    }
  }
};

}  // namespace xbench::gpu
