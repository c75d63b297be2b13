// A norm's backward in which no block waits for another. The first blocks each sum a tile of
// columns over all the rows, and the others write grad_x. The inputs are read twice, the second
// time from the cache. A tile also adds the partial sums of a persistent kernel before it.
#pragma once

#include "gpu/backward_piece.h"
#include "gpu/backward_sums.h"

namespace xbench::gpu {

template <class T>
struct SplitParams {
  SplitShape shape;
  BackwardOperands<T> operands;
  Partials partials;
  void* grad_weight;
  void* grad_bias;
};

template <class T, int N, bool kLayerNorm>
struct SplitBackward {
  using Params = SplitParams<T>;
  using Piece = BackwardPiece<T, N, kLayerNorm>;
  static constexpr int kThreadsPerSm = kMaxThreads;
  static constexpr int kOutputs = 1 + kLayerNorm;
  static constexpr int V = split_pieces(N > 1);

  // V pieces of a row, and their weights.
  struct Batch {
    Piece pieces[V];
    BackwardWeights<T, N> weights[V];
    PendingPiece<N, kLayerNorm> pending[V];
    int first, step, end;

    XB_DEVICE Batch(const BackwardOperands<T>& p, uint32_t row, int own_first, int own_step,
                    int own_end)
        : first(own_first), step(own_step), end(own_end) {
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        pieces[i].read(p, row, col(i), col(i) < end);
        weights[i].read(p, col(i), col(i) < end);
        pieces[i].read_residual(p, row, col(i), col(i) < end);
      }
    }

    XB_DEVICE int col(int i) const { return first + i * step; }

    XB_DEVICE void start(const BackwardOperands<T>& p, SavedRow<kLayerNorm> saved, float* sums) {
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        pending[i] = pieces[i].start(saved, col(i) < end, weights[i].values(p), sums);
      }
    }

    XB_DEVICE void write(const BackwardOperands<T>& p, uint32_t row, float rstd,
                         const float* sums) {
      XB_UNROLL
      for (int i = 0; i < V; ++i) pending[i].write(p, row, col(i), col(i) < end, rstd, sums);
    }
  };

  // A row's last batch stays in registers, and any others are read again.
  XB_DEVICE static void write_grad_x(const Params& params) {
    const BackwardOperands<T>& p = params.operands;
    const BackwardGroupShape group = params.shape.group;
    const uint32_t row = (blockIdx.x - params.shape.tiles) * group.groups + threadIdx.y;
    const int end = row < p.rows ? p.cols : 0;
    const int step = group.threads * N;
    SavedRow<kLayerNorm> saved;
    saved.read(p, row, row < p.rows);
    Sums<kOutputs> sums;
    int first = 0;
    XB_NO_UNROLL
    for (; first + V * step < int(p.cols); first += V * step) {
      Batch(p, row, first + threadIdx.x * N, step, end).start(p, saved, sums.at);
    }
    Batch last(p, row, first + threadIdx.x * N, step, end);
    issue_loads(p.grad_x);
    last.start(p, saved, sums.at);
    sums = RowSummer<kOutputs, false>(group).total(sums, 0);
    last.write(p, row, saved.rstd, sums.at);
    XB_NO_UNROLL
    while ((first -= V * step) >= 0) {
      Batch batch(p, row, first + threadIdx.x * N, step, end);
      Sums<kOutputs> unused;
      batch.start(p, saved, unused.at);
      batch.write(p, row, saved.rstd, sums.at);
    }
  }

  XB_DEVICE static ColumnSums<N, kLayerNorm> sum_rows(const BackwardOperands<T>& p, uint32_t col,
                                                      int first_row, int height) {
    ColumnSums<N, kLayerNorm> sums;
    XB_NO_UNROLL
    for (uint32_t first = first_row; first < p.rows; first += V * height) {
      Piece pieces[V];
      SavedRow<kLayerNorm> saved[V];
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        const uint32_t row = first + i * height;
        pieces[i].read(p, row, col, row < p.rows && col < p.cols);
        saved[i].read(p, row, row < p.rows);
      }
      issue_loads(p.grad_x);
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        sums.add(widen(pieces[i].grad_y), pieces[i].normalised(saved[i], true));
      }
    }
    return sums;
  }

  // One part's share of the partial sums of four columns.
  XB_DEVICE static Quad sum_partials(const Params& p, int output, uint32_t col, int part) {
    constexpr int kInFlight = 9;
    Quad sums{};
    if (p.shape.partial_count == 0) return sums;
    const int parts = p.shape.table.parts;
    const uint32_t step = parts * kOutputs * p.partials.pitch;
    const float* from = p.partials.template at<N, kOutputs>(part, output, col);
    int left = col < p.operands.cols ? p.shape.partial_count - part : 0;
    wait_for_previous_kernel();
    XB_NO_UNROLL
    while (left > 0) {
      Pack<float, 4> packs[kInFlight];
      XB_UNROLL
      for (Pack<float, 4>& pack : packs) {
        pack = load<4, Cache::kInOrder>(from, left > 0);
        from += step;
        left -= parts;
      }
      issue_loads(p.partials.start);
      XB_UNROLL
      for (const Pack<float, 4>& pack : packs) sums.add(widen(pack));
    }
    return sums;
  }

  template <class U, int kCount>
  XB_DEVICE static void write_sums(U* to, int col, int cols, const Floats<kCount>& sums) {
    XB_UNROLL
    for (int i = 0; i < kCount; ++i)
      store(to + col + i, col + i < cols, narrow<U, 1>({{sums.at[i]}}));
  }

  XB_DEVICE static void write_tile(const Params& p, int tile) {
    const SplitShape& shape = p.shape;
    const int tile_cols = N << shape.lanes_log2;
    const int thread = thread_in_block(shape.group);
    const int own_row = thread >> shape.lanes_log2;
    const int own_col = thread * N & (tile_cols - 1);
    float* table = address_in_register(dynamic_shared<float>());
    if (own_row < shape.table.height) {
      const auto sums =
          sum_rows(p.operands, tile * tile_cols + own_col, own_row, shape.table.height);
      XB_UNROLL
      for (int output = 0; output < kOutputs; ++output) {
        float* to = table + (own_row * kOutputs + output) * tile_cols + own_col;
        write_floats(sums.of[output], [&](int first) { return to + first; });
      }
    }
    const auto col_of = [&](int column) { return tile * tile_cols + (column & (tile_cols - 1)); };
    sum_columns(
        shape.group, shape.table, table,
        [&](int column, int part) {
          return sum_partials(p, kLayerNorm && column >= tile_cols, col_of(column), part);
        },
        [&](int column, const auto& sums) {
          void* to = kLayerNorm && column >= tile_cols ? p.grad_bias : p.grad_weight;
          if (sizeof(T) == 4 || p.operands.float32_weights) {
            write_sums(static_cast<float*>(to), col_of(column), p.operands.cols, sums);
          } else {
            write_sums(static_cast<T*>(to), col_of(column), p.operands.cols, sums);
          }
        });
  }

  XB_DEVICE static void run(const Params& p) {
    if (int(blockIdx.x) < p.shape.tiles) {
      write_tile(p, blockIdx.x);
    } else {
      write_grad_x(p);
    }
  }
};

}  // namespace xbench::gpu
