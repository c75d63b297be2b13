// A norm's backward in one kernel, in which no block waits for another. The first blocks each sum a
// tile of columns over all the rows, and the others write grad_x. So the inputs are read twice, the
// second time mostly from L2.
#pragma once

#include "gpu/backward_piece.h"
#include "gpu/backward_sums.h"

namespace xbench::gpu {

template <class T>
struct SplitParams {
  SplitShape shape;
  TableShape table;
  BackwardOperands<T> operands;
  ColumnGradients gradients;
};

template <class T, int N, bool kLayerNorm>
struct SplitBackward {
  using Params = SplitParams<T>;
  using Operands = BackwardOperands<T>;
  using Piece = BackwardPiece<T, N, kLayerNorm>;
  using Sums = RowSums<kLayerNorm>;
  static constexpr int kThreadsPerSm = kMaxThreads;
  static constexpr int kOutputs = 1 + kLayerNorm;
  static constexpr int V = split_pieces(N > 1);

  // A row is read in batches of V pieces a thread. The first pass sums. The second goes backwards
  // and writes, so its first batch is still in registers. Most rows have no other.
  XB_DEVICE static void write_grad_x(const Params& params) {
    const Operands& p = params.operands;
    const BackwardGroupShape group = params.shape.group;
    const uint32_t row = (blockIdx.x - params.shape.tiles) * group.groups + threadIdx.y;
    const uint32_t batch_cols = group.threads * V * N;
    SavedRow<kLayerNorm> saved;
    saved.read(p, row);
    Sums sums[1];
    bool summed = false;
    XB_NO_UNROLL
    for (uint32_t first = 0;;) {
      const auto column = [&](int i) { return Column<N>::template of<V>(first, i, p.cols); };
      Piece pieces[V];
      BackwardWeights<T, N> weights[V];
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        pieces[i].read(p, row, column(i));
        weights[i].read(p, column(i));
        pieces[i].read_residual(p, row, column(i));
      }
      issue_loads(p.grad_x);
      PendingPiece<N, kLayerNorm> pending[V];
      Sums more;
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        pending[i] = pieces[i].start(saved, column(i).valid, weights[i].values(p), more);
      }
      if (!summed) {
        sums[0].merge(more);
        if (first + batch_cols < p.cols) {
          first += batch_cols;
          continue;
        }
        RowSummer<Sums, 1, false>(group).total(sums, 0);
        summed = true;
      }
      XB_UNROLL
      for (int i = 0; i < V; ++i) pending[i].write(p, row, column(i), saved.rstd, sums[0]);
      if (first == 0) return;
      first -= batch_cols;
    }
  }

  // Over every `height`th row from `first` on.
  XB_DEVICE static ColumnSums<N, kLayerNorm> sum_rows(const Operands& p, uint32_t col,
                                                      uint32_t first, int height) {
    const Column<N> at{{0, col, 0, col < p.cols}};
    ColumnSums<N, kLayerNorm> sums;
    XB_NO_UNROLL
    for (; first < p.rows; first += V * height) {
      Piece pieces[V];
      SavedRow<kLayerNorm> saved[V];
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        pieces[i].read(p, first + i * height, at);
        saved[i].read(p, first + i * height);
      }
      issue_loads(p.grad_x);
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        sums.add(widen(pieces[i].grad_y), pieces[i].normalised(saved[i], true));
      }
    }
    return sums;
  }

  XB_DEVICE static void write_tile(const Params& p) {
    const SplitShape& shape = p.shape;
    const int tile_cols = N << shape.lanes_log2;
    const uint32_t first_col = blockIdx.x * tile_cols;
    const int thread = thread_in_block(shape.group);
    const int own_row = thread >> shape.lanes_log2;
    const int own_col = thread * N & (tile_cols - 1);
    float* table = address_in_register(dynamic_shared<float>());
    if (own_row < p.table.height) {
      const auto sums = sum_rows(p.operands, first_col + own_col, own_row, p.table.height);
      XB_UNROLL
      for (int output = 0; output < kOutputs; ++output) {
        float* to = table + (own_row * kOutputs + output) * tile_cols + own_col;
        write_floats(sums.of[output], [&](int first) { return to + first; });
      }
    }
    sync_block();
    sum_columns(
        thread, shape.group.threads * shape.group.groups, p.table, table,
        [](int, int) { return Quad{}; },
        [&](int index, const auto& sums) {
          p.gradients.template write<T>(kLayerNorm && index >= tile_cols,
                                        first_col + (index & (tile_cols - 1)), sums);
        });
  }

  XB_DEVICE static void run(const Params& p) {
    if (blockIdx.x < p.shape.tiles) {
      write_tile(p);
    } else {
      write_grad_x(p);
    }
  }
};

}  // namespace xbench::gpu
