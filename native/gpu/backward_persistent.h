// A norm's backward that reads its inputs once. Each thread keeps its columns, with their weights
// and their sums, while its group steps through the rows. The loads of the next step are in flight
// while the group sums along the rows of this one. At the end each block or cluster leaves one row
// of partial sums in the workspace.
//
// If rows are unaligned, a block takes only rows of one alignment, so that a thread's vectors still
// have the same columns in each. backward_edges.h has the rest of those rows.
#pragma once

#include "gpu/backward_edges.h"

namespace xbench::gpu {

template <class T>
struct PersistentParams {
  PersistentShape shape;
  BackwardOperands<T> operands;
  PrefetchPlan prefetch_plan;
  Partials partials;
  uint32_t table_offset_bytes;
  TableShape table;
};

// In a step, a thread takes V pieces of N elements from each of R rows. blockIdx.x is a block's
// rank in its cluster, and blockIdx.y counts the clusters.
template <class T, int N, int V, int R, bool kLayerNorm, bool kUnaligned>
class PersistentBackward {
 public:
  using Params = PersistentParams<T>;
  static constexpr int kThreadsPerSm = kPersistentThreads;

  XB_DEVICE static void run(const Params& params) { PersistentBackward(params).run(); }

 private:
  static constexpr int kOutputs = 1 + kLayerNorm;
  static constexpr bool kSharesBlocks = V * N <= kMaxTableCols;
  using Sums = RowSums<kLayerNorm>;
  static_assert(!kUnaligned || (V == 1 && R == 2));

  XB_DEVICE explicit PersistentBackward(const Params& params)
      : params_(params),
        p_(params.operands),
        group_(params.shape.group),
        edges_(p_, first_of_alignment(), spacing(), blockIdx.x * group_.threads + threadIdx.x) {}

  XB_DEVICE uint32_t spacing() const { return kUnaligned ? params_.shape.row_spacing : 1; }
  XB_DEVICE uint32_t first_of_alignment() const { return blockIdx.y & (spacing() - 1); }
  XB_DEVICE bool has_edges() const { return kUnaligned && edges_.in_this_warp(); }

  XB_DEVICE uint32_t first_col() const {
    return (kUnaligned ? edges_.body_start : 0) + blockIdx.x * group_.threads * V * N;
  }
  XB_DEVICE uint32_t end_col() const { return kUnaligned ? edges_.body_end : p_.cols; }
  XB_DEVICE Column<N> column(int i) const {
    return Column<N>::template of<V>(first_col(), i, end_col());
  }

  // Calls visit(r, i) for each of the thread's pieces.
  template <class Visit>
  XB_DEVICE static void each(Visit visit) {
    XB_UNROLL
    for (int r = 0; r < R; ++r) {
      XB_UNROLL
      for (int i = 0; i < V; ++i) visit(r, i);
    }
  }

  XB_DEVICE void read(uint32_t row) {
    each([&](int r, int i) {
      if (i == 0) saved_[r].read(p_, row + r * spacing());
      pieces_[r][i].read(p_, row + r * spacing(), column(i));
      pieces_[r][i].read_residual(p_, row + r * spacing(), column(i));
    });
    if (has_edges()) edges_.read(row);
  }

  // Call it after the step's own loads.
  XB_DEVICE void prefetch_step(unsigned step) const {
    const PrefetchPlan& plan = params_.prefetch_plan;
    const uint32_t range =
        (step * params_.partials.count + blockIdx.y) * group_.blocks + blockIdx.x;
    if (!kCanPrefetch || range >= plan.blocks || threadIdx.x != 0 || threadIdx.y != 0) return;
    const uint64_t offset = uint64_t{range} * plan.bytes + plan.distance_bytes;
    const auto fetch = [&](const T* tensor) {
      const uintptr_t address = reinterpret_cast<uintptr_t>(tensor) + offset;
      prefetch_range(address / kVectorBytes * kVectorBytes, plan.bytes);
    };
    if (p_.x_stride == p_.cols) fetch(p_.x);
    fetch(p_.grad_y);
    if (p_.grad_residual_out) fetch(p_.grad_residual_out);
  }

  template <int kCount>
  XB_DEVICE void write_partial(int output, uint32_t col, const Floats<kCount>& sums) const {
    if (col >= end_col()) return;
    const auto address = [&](int i) { return params_.partials.at(output, blockIdx.y, col + i); };
    if constexpr (kUnaligned) {
      XB_UNROLL
      for (int i = 0; i < kCount; ++i) *address(i) = sums.at[i];
    } else {
      write_floats(sums, address);
    }
  }

  XB_DEVICE float* table() const {
    return address_in_register(dynamic_shared<float>()) + params_.table_offset_bytes / 4;
  }

  // Calls visit(output, col, sums) for each of the thread's column sums.
  template <class Visit>
  XB_DEVICE void each_sum(Visit visit) const {
    XB_UNROLL
    for (int output = 0; output < kOutputs; ++output) {
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        visit(output, column(i).col + column(i).step(), column_sums_[i].of[output]);
      }
    }
  }

  // The groups of a block first add their sums in shared memory.
  XB_DEVICE void write_partials() const {
    if (!kSharesBlocks || group_.groups == 1) {
      return each_sum(
          [&](int output, uint32_t col, const auto& sums) { write_partial(output, col, sums); });
    }
    float* table = this->table();
    const int block_cols = 4 * params_.table.quads / kOutputs;
    each_sum([&](int output, uint32_t col, const auto& sums) {
      const int index = col - first_col();
      float* to = table + (threadIdx.y * kOutputs + output) * block_cols + index;
      if (index < block_cols) write_floats(sums, [&](int first) { return to + first; });
    });
    sync_block();
    sum_columns(
        thread_in_block(group_), group_.threads * group_.groups, params_.table, table,
        [](int, int) { return Quad{}; },
        [&](int index, const auto& sums) {
          const int output = kLayerNorm && index >= block_cols;
          write_partial(output, first_col() + index - output * block_cols, sums);
        });
  }

  XB_DEVICE void run() {
    uint32_t block_row =
        (blockIdx.y - first_of_alignment()) * group_.groups * R + first_of_alignment();
    const uint32_t own_row = kSharesBlocks ? threadIdx.y * R * spacing() : 0;
    read(block_row + own_row);
    std::conditional_t<kUnaligned, UnalignedWeights<T, N>, BackwardWeights<T, N>> loaded[V];
    XB_UNROLL
    for (int i = 0; i < V; ++i) loaded[i].read(p_, column(i));
    if constexpr (kUnaligned) edges_.read_weight();
    prefetch_step(0);
    let_next_kernel_start();
    const RowSummer<Sums, R, true> summer(group_);
    Floats<N> weights[V];
    XB_UNROLL
    for (int i = 0; i < V; ++i) weights[i] = loaded[i].values(p_);
    if constexpr (kUnaligned) edges_.wait_for_weight();

    XB_NO_UNROLL
    for (unsigned step = 0; block_row < p_.rows; ++step) {
      const uint32_t row = block_row + own_row;
      PendingPiece<N, kLayerNorm> pending[R][V];
      Sums sums[R];
      float rstd[R];
      each([&](int r, int i) {
        pending[r][i] = pieces_[r][i].start(saved_[r], column(i).valid, weights[i], sums[r]);
        column_sums_[i].add(widen(pieces_[r][i].grad_y), pending[r][i].normalised);
        rstd[r] = saved_[r].rstd;
      });
      if (has_edges()) edges_.start(saved_[0], saved_[R - 1], sums[0], sums[R - 1]);
      block_row += params_.shape.rows_per_step;
      read(block_row + own_row);
      prefetch_step(step + 1);
      summer.total(sums, step);
      each([&](int r, int i) {
        pending[r][i].write(p_, row + r * spacing(), column(i), rstd[r], sums[r]);
      });
      if (has_edges()) edges_.write(row, rstd[0], rstd[R - 1], sums[0], sums[R - 1]);
    }
    if constexpr (kUnaligned) edges_.write_partials(params_.partials, group_.groups, table());
    write_partials();
  }

  const Params& params_;
  const BackwardOperands<T>& p_;
  const BackwardGroupShape group_;
  BackwardEdges<T, kLayerNorm> edges_;
  BackwardPiece<T, N, kLayerNorm> pieces_[R][V];
  SavedRow<kLayerNorm> saved_[R];
  ColumnSums<N, kLayerNorm> column_sums_[V];
};

}  // namespace xbench::gpu
