// A norm's backward that reads its inputs once. Each thread keeps its columns, with their weights
// and their sums, while its group steps through the rows. At the end each block or cluster leaves
// one row of partial sums in the workspace.
#pragma once

#include "gpu/backward_piece.h"
#include "gpu/backward_sums.h"

namespace xbench::gpu {

template <class T>
struct PersistentParams {
  PersistentShape shape;
  BackwardOperands<T> operands;
  Partials partials;
};

// A thread takes V pieces of N elements from each of R rows in a step.
template <class T, int N, int V, int R, bool kLayerNorm>
class PersistentBackward {
 public:
  using Params = PersistentParams<T>;
  static constexpr int kThreadsPerSm = kPersistentThreads;

  XB_DEVICE static void run(const Params& params) { PersistentBackward(params).run(); }

 private:
  static constexpr int kOutputs = 1 + kLayerNorm;

  XB_DEVICE explicit PersistentBackward(const Params& params)
      : params_(params), p_(params.operands), group_(params.shape.group) {}

  XB_DEVICE int block_cols() const { return group_.threads * V * N; }
  XB_DEVICE int col_in_block(int i) const { return (i * group_.threads + threadIdx.x) * N; }
  XB_DEVICE uint32_t col(int i) const { return blockIdx.x * block_cols() + col_in_block(i); }

  // Calls visit(r, i, row, valid) for each piece of the step whose first row in this block is
  // `first`.
  template <class Visit>
  XB_DEVICE void each(uint32_t first, Visit visit) const {
    XB_UNROLL
    for (int r = 0; r < R; ++r) {
      const uint32_t row = first + (r * group_.groups + threadIdx.y);
      XB_UNROLL
      for (int i = 0; i < V; ++i) visit(r, i, row, row < p_.rows && col(i) < p_.cols);
    }
  }

  XB_DEVICE void read(uint32_t first) {
    each(first, [&](int r, int i, uint32_t row, bool valid) {
      if (i == 0) saved_[r].read(p_, row, row < p_.rows);
      pieces_[r][i].read(p_, row, col(i), valid);
      pieces_[r][i].read_residual(p_, row, col(i), valid);
    });
  }

  XB_DEVICE void write_partials() const {
    float* table =
        address_in_register(dynamic_shared<float>()) + params_.shape.table_offset_bytes / 4;
    XB_UNROLL
    for (int output = 0; output < kOutputs; ++output) {
      const auto emit = [&](int column, const auto& sums) {
        const uint32_t col = blockIdx.x * block_cols() + column;
        if (col >= p_.cols) return;
        write_floats(sums, [&](int first) {
          return params_.partials.template at<N, kOutputs>(blockIdx.y, output, col + first);
        });
      };
      if (group_.groups == 1) {
        XB_UNROLL
        for (int i = 0; i < V; ++i) emit(col_in_block(i), column_sums_[i].of[output]);
        continue;
      }
      if (output > 0) sync_block();
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        float* to = table + threadIdx.y * block_cols() + col_in_block(i);
        write_floats(column_sums_[i].of[output], [&](int first) { return to + first; });
      }
      sum_columns(group_, params_.shape.table, table, [](int, int) { return Quad{}; }, emit);
    }
  }

  XB_DEVICE void run() {
    uint32_t first = blockIdx.y * R * group_.groups;
    read(first);
    BackwardWeights<T, N> loaded[V];
    XB_UNROLL
    for (int i = 0; i < V; ++i) loaded[i].read(p_, col(i), col(i) < p_.cols);
    let_next_kernel_start();
    const RowSummer<R * kOutputs, true> summer(group_);
    Floats<N> weights[V];
    XB_UNROLL
    for (int i = 0; i < V; ++i) weights[i] = loaded[i].values(p_);

    XB_NO_UNROLL
    for (unsigned step = 0; first < p_.rows; ++step, first += params_.shape.rows_per_step) {
      PendingPiece<N, kLayerNorm> pending[R][V];
      Sums<R * kOutputs> sums;
      float rstd[R];
      each(first, [&](int r, int i, uint32_t, bool) {
        pending[r][i] =
            pieces_[r][i].start(saved_[r], col(i) < p_.cols, weights[i], sums.at + r * kOutputs);
        column_sums_[i].add(widen(pieces_[r][i].grad_y), pending[r][i].normalised);
        rstd[r] = saved_[r].rstd;
      });
      read(first + params_.shape.rows_per_step);
      sums = summer.total(sums, step);
      each(first, [&](int r, int i, uint32_t row, bool valid) {
        pending[r][i].write(p_, row, col(i), valid, rstd[r], sums.at + r * kOutputs);
      });
    }
    write_partials();
  }

  const Params& params_;
  const BackwardOperands<T>& p_;
  const BackwardGroupShape group_;
  BackwardPiece<T, N, kLayerNorm> pieces_[R][V];
  SavedRow<kLayerNorm> saved_[R];
  ColumnSums<N, kLayerNorm> column_sums_[V];
};

}  // namespace xbench::gpu
