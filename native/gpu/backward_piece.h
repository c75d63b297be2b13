// The arithmetic of a norm's backward on N neighbouring elements of a row. With n the normalised x,
// and g = grad_y * weight:
//
//   grad_x      = rstd * (g - mean(g) - n * mean(g * n)) + grad_residual_out
//   grad_weight = the sum of grad_y * n over rows
//   grad_bias   = the sum of grad_y over rows
//
// rmsnorm has no mean(g).
#pragma once

#include "gpu/norm_weights.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class T>
struct BackwardOperands {
  uint32_t rows;
  uint32_t x_stride;
  uint32_t cols;
  bool float32_weights;
  const T* x;  // or residual_out
  const T* grad_y;
  const float* rstd;
  const float* mean;
  const void* weight;
  const T* grad_residual_out;  // or null
  T* grad_x;
  float weight_offset;
  float inverse_cols;
};

// A piece's place along a row. Each warp takes one contiguous part of the row, so that a thread's
// pieces share an address.
template <int N>
struct Column : Position<uint32_t, N> {
  // The `slot`th of a thread's V pieces, if the pieces of its block start at column `first`.
  template <int V>
  XB_DEVICE static Column of(uint32_t first, int slot, uint32_t cols) {
    const uint32_t col = first + ((threadIdx.x - lane_in_warp()) * V + lane_in_warp()) * N;
    return {{0, col, slot, int(cols - col) > slot * warp_width() * N}};
  }

  template <class T>
  XB_DEVICE T* in_row(T* tensor, uint32_t row, uint32_t stride) const {
    return tensor + (uint64_t{row} * stride + this->col) + this->step();
  }
};

// Like load(), but a single element is not behind a branch either.
template <int N, class T>
XB_DEVICE Pack<T, N> load_piece(const T* from, bool valid) {
  if constexpr (N == 1) {
    return {{load_element(reinterpret_cast<const Unsigned<sizeof(T)>*>(from), valid)}};
  } else {
    return load<N>(from, valid);
  }
}

template <class T, int N>
struct BackwardWeights {
  EitherWeights<T, N, false> loaded;

  XB_DEVICE void read(const BackwardOperands<T>& p, Column<N> at) {
    loaded.read(p.weight, p.float32_weights, at);
  }

  XB_DEVICE Floats<N> values(const BackwardOperands<T>& p) const {
    Floats<N> weights = loaded.widened(p.float32_weights);
    XB_UNROLL
    for (float& weight : weights.at) weight += p.weight_offset;
    return weights;
  }
};

// What the forward saved about a row, or zeros past the last row.
template <bool kLayerNorm>
struct SavedRow {
  float rstd;
  float mean = 0;

  template <class T>
  XB_DEVICE void read(const BackwardOperands<T>& p, uint32_t row) {
    rstd = widen(load_piece<1>(p.rstd + row, row < p.rows)).at[0];
    if constexpr (kLayerNorm) mean = widen(load_piece<1>(p.mean + row, row < p.rows)).at[0];
  }
};

// A row's sum of g * n and, for layernorm, of g. It is a statistic like those of statistics.h.
template <bool kLayerNorm>
struct alignas(kSlotBytes) RowSums {
  float product = kSumIdentity;
  float gradient = kSumIdentity;

  XB_DEVICE RowSums from_lane(int bits) const {
    return {shuffle_xor(product, bits), kLayerNorm ? shuffle_xor(gradient, bits) : kSumIdentity};
  }

  XB_DEVICE void merge(RowSums other) {
    product += other.product;
    if constexpr (kLayerNorm) gradient += other.gradient;
  }

  XB_DEVICE static RowSums either(bool first, RowSums a, RowSums b) {
    return {first ? a.product : b.product, first ? a.gradient : b.gradient};
  }
};

// A thread's part of grad_weight and, for layernorm, of grad_bias.
template <int N, bool kLayerNorm>
struct ColumnSums {
  Floats<N> of[1 + kLayerNorm] = {};

  XB_DEVICE void add(const Floats<N>& grad_y, const Floats<N>& normalised) {
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      of[0].at[i] = fmaf(grad_y.at[i], normalised.at[i], of[0].at[i]);
      if constexpr (kLayerNorm) of[1].at[i] += grad_y.at[i];
    }
  }
};

// A piece that waits for the sums along its row. It no longer needs the registers that it was
// loaded into.
template <int N, bool kLayerNorm>
struct PendingPiece {
  Floats<N> normalised;
  Floats<N> direct;  // the terms of grad_x that need no sum

  template <class T>
  XB_DEVICE void write(const BackwardOperands<T>& p, uint32_t row, Column<N> at, float rstd,
                       RowSums<kLayerNorm> sums) const {
    const float slope = -sums.product * p.inverse_cols * rstd;
    Floats<N> grad_x;
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      grad_x.at[i] = fmaf(normalised.at[i], slope, direct.at[i]);
      if constexpr (kLayerNorm) grad_x.at[i] -= sums.gradient * p.inverse_cols * rstd;
    }
    store(at.in_row(p.grad_x, row, p.cols), at.valid && row < p.rows, narrow<T>(grad_x));
  }
};

// An invalid piece holds zeros, and adds nothing to any sum.
template <class T, int N, bool kLayerNorm>
struct BackwardPiece {
  Pack<T, N> x, grad_y, grad_residual_out;

  XB_DEVICE void read(const BackwardOperands<T>& p, uint32_t row, Column<N> at) {
    x = load_piece<N>(at.in_row(p.x, row, p.x_stride), at.valid && row < p.rows);
    grad_y = load_piece<N>(at.in_row(p.grad_y, row, p.cols), at.valid && row < p.rows);
  }

  XB_DEVICE void read_residual(const BackwardOperands<T>& p, uint32_t row, Column<N> at) {
    grad_residual_out = load_piece<N>(at.in_row(p.grad_residual_out, row, p.cols),
                                      at.valid && row < p.rows && p.grad_residual_out);
  }

  XB_DEVICE Floats<N> normalised(SavedRow<kLayerNorm> saved, bool valid) const {
    // Past the row's end, mean * rstd could overflow, and zero times that is NaN.
    const float mean = valid ? saved.mean : 0;
    Floats<N> values = widen(x);
    XB_UNROLL
    for (float& v : values.at) v = (kLayerNorm ? v - mean : v) * saved.rstd;
    return values;
  }

  // Adds the piece to its row's `sums`.
  XB_DEVICE PendingPiece<N, kLayerNorm> start(SavedRow<kLayerNorm> saved, bool valid,
                                              const Floats<N>& weights,
                                              RowSums<kLayerNorm>& sums) const {
    PendingPiece<N, kLayerNorm> pending{normalised(saved, valid), widen(grad_residual_out)};
    const Floats<N> gradient = widen(grad_y);
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      const float g = gradient.at[i] * weights.at[i];
      sums.product = fmaf(g, pending.normalised.at[i], sums.product);
      if constexpr (kLayerNorm) sums.gradient += g;
      pending.direct.at[i] = fmaf(g, saved.rstd, pending.direct.at[i]);
    }
    return pending;
  }
};

}  // namespace xbench::gpu
