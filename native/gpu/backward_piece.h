// The arithmetic of a norm's backward on N neighbouring elements of a row. With n the normalised x,
// and g = grad_y * weight:
//
//   grad_x      = rstd * (g - mean(g) - n * mean(g * n)) + grad_residual_out
//   grad_weight = the sum of grad_y * n over rows
//   grad_bias   = the sum of grad_y over rows
//
// rmsnorm has no mean(g).
#pragma once

#include "gpu/pack.h"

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

template <class T>
XB_DEVICE T* element(T* tensor, uint32_t row, uint32_t stride, uint32_t col) {
  return tensor + uint64_t{row} * stride + col;
}

// Like load(), but a single element is not behind a branch either.
template <int N, class T>
XB_DEVICE Pack<T, N> load_piece(const T* from, bool valid) {
  if constexpr (N == 1) {
    return {{load_element(reinterpret_cast<const Unsigned<sizeof(T)>*>(from), valid)}};
  } else {
    return load<N>(from, valid);
  }
}

// Weights of either dtype. They are loaded once, so the choice is left to run time.
template <class T, int N>
class BackwardWeights {
 public:
  XB_DEVICE void read(const BackwardOperands<T>& p, uint32_t col, bool valid) {
    const bool wide = sizeof(T) == 4 || p.float32_weights;
    const float* floats = static_cast<const float*>(p.weight) + col;
    const T* elements = static_cast<const T*>(p.weight) + col;
    if constexpr (sizeof(T) == 4) {
      first_ = load_piece<N>(floats, valid);
    } else if constexpr (N == 1) {
      first_ = load_piece<1>(elements, valid && !wide);
      second_ = load_piece<1>(floats, valid && wide);
    } else {
      first_ = load<N>(wide ? reinterpret_cast<const T*>(floats) : elements, valid);
      second_ = load<N / 2>(floats + N / 2, valid && wide);
    }
  }

  XB_DEVICE Floats<N> values(const BackwardOperands<T>& p) const {
    Floats<N> weights = widen(first_);
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      if (sizeof(T) == 2 && p.float32_weights) {
        weights.at[i] = as_float(i < N / 2 ? first_.word[i] : second_.word[i - N / 2]);
      }
      weights.at[i] += p.weight_offset;
    }
    return weights;
  }

 private:
  Pack<T, N> first_;
  Pack<float, (N + 1) / 2> second_;
};

// What the forward saved about a row.
template <bool kLayerNorm>
struct SavedRow {
  float rstd;
  float mean = 0;

  template <class T>
  XB_DEVICE void read(const BackwardOperands<T>& p, uint32_t row, bool valid) {
    rstd = widen(load_piece<1>(p.rstd + row, valid)).at[0];
    if constexpr (kLayerNorm) mean = widen(load_piece<1>(p.mean + row, valid)).at[0];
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

  // `sums` has the row's sum of g * n and, for layernorm, of g.
  template <class T>
  XB_DEVICE void write(const BackwardOperands<T>& p, uint32_t row, uint32_t col, bool valid,
                       float rstd, const float* sums) const {
    const float slope = -sums[0] * p.inverse_cols * rstd;
    Floats<N> grad_x;
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      grad_x.at[i] = fmaf(normalised.at[i], slope, direct.at[i]);
      if constexpr (kLayerNorm) grad_x.at[i] -= sums[1] * p.inverse_cols * rstd;
    }
    store(element(p.grad_x, row, p.cols, col), valid, narrow<T>(grad_x));
  }
};

// An invalid piece holds zeros, and adds nothing to any sum.
template <class T, int N, bool kLayerNorm>
struct BackwardPiece {
  Pack<T, N> x, grad_y, grad_residual_out;

  XB_DEVICE void read(const BackwardOperands<T>& p, uint32_t row, uint32_t col, bool valid) {
    x = load_piece<N>(element(p.x, row, p.x_stride, col), valid);
    grad_y = load_piece<N>(element(p.grad_y, row, p.cols, col), valid);
  }

  XB_DEVICE void read_residual(const BackwardOperands<T>& p, uint32_t row, uint32_t col,
                               bool valid) {
    grad_residual_out =
        load_piece<N>(element(p.grad_residual_out, row, p.cols, col), valid && p.grad_residual_out);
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
                                              const Floats<N>& weights, float* sums) const {
    PendingPiece<N, kLayerNorm> pending{normalised(saved, valid), widen(grad_residual_out)};
    const Floats<N> gradient = widen(grad_y);
    XB_UNROLL
    for (int i = 0; i < N; ++i) {
      const float g = gradient.at[i] * weights.at[i];
      sums[0] = fmaf(g, pending.normalised.at[i], sums[0]);
      if constexpr (kLayerNorm) sums[1] += g;
      pending.direct.at[i] = fmaf(g, saved.rstd, pending.direct.at[i]);
    }
    return pending;
  }
};

}  // namespace xbench::gpu
