// The backward of RMSNorm and LayerNorm. With n = (h − mean) · rstd and g = grad_y · weight,
//
//   grad_x = rstd · (g − mean(g) − n · mean(g · n)) + grad_residual_out,
//
// where RMSNorm has neither mean nor mean(g). grad_weight sums grad_y · n over the rows, and
// grad_bias sums grad_y.
//
// A row is read from memory once, for all these sums. The write pass finds it in the cache. Rows
// are cut into blocks that depend only on the shape and the number of threads. Each block has
// column sums of its own, which are added in order, so the result does not depend on which thread
// took a block.
#pragma once

#include "cpu/norm_rows.h"

namespace xbench::cpu {
namespace {

// Columns go in steps of this many, as pairs of vectors, and the rest as single vectors. For
// bfloat16, a pair is its even and its odd elements, and scratch memory holds it in that order.
constexpr int kBackwardStep = 32;
constexpr int64_t paired_cols(int64_t cols) { return cols & -kBackwardStep; }

template <class T, class Fetch, class OnPair, class OnVector>
XBENCH_INLINE void for_each_pair(int64_t begin, int64_t end, const Fetch& fetch,
                                 const OnPair& on_pair, const OnVector& on_vector) {
  int64_t i = begin;
  for (; i + kBackwardStep <= end; i += kBackwardStep) {
    fetch(i);
    if constexpr (sizeof(T) == 4) fetch(i + kBackwardStep / 2);
#pragma GCC unroll 2
    for (int k = 0; k < kBackwardStep; k += kPair) on_pair(i + k);
  }
  if (i < end) fetch(end - 1);
  for (; i + kLanes <= end; i += kLanes) on_vector(i, Full{});
  if (i < end) on_vector(i, static_cast<int>(end - i));
}

template <class T>
struct BackwardInput {
  const T *h, *grad_y, *grad_residual_out;

  BackwardInput(const NormArgs& args, int64_t row)
      : h(args.residual_out ? static_cast<const T*>(args.residual_out) + row * args.cols
                            : static_cast<const T*>(args.x) + row * args.row_stride),
        grad_y(static_cast<const T*>(args.grad_y) + row * args.cols),
        grad_residual_out(args.grad_residual_out
                              ? static_cast<const T*>(args.grad_residual_out) + row * args.cols
                              : nullptr) {}
};

// What the forward saved for one row.
template <bool kLayerNorm>
struct Saved {
  Floats mean{}, rstd;

  Saved(const NormArgs& args, int64_t row) : rstd(with_plain_nan(splat(args.rstd[row]))) {
    if constexpr (kLayerNorm) mean = with_plain_nan(splat(args.mean[row]));
  }

  XBENCH_INLINE Floats normalised(Floats h) const { return (kLayerNorm ? h - mean : h) * rstd; }
};

// Over a row: of g, and of g · n.
struct RowSums {
  double plain = 0, weighted = 0;
};

// Also adds the row to `column_sums`, which holds those for the weight and then those for the bias.
template <class T, bool kLayerNorm>
RowSums sum_row(const NormArgs& args, int64_t row, int64_t begin, int64_t end, float* column_sums) {
  const BackwardInput<T> in(args, row), next(args, args.row_to_prefetch(row));
  const Saved<kLayerNorm> saved(args, row);
  const float* weight = static_cast<const float*>(args.weight);
  float* bias_sums = column_sums + padded(args.cols);
  RowSums total;
  for (int64_t at = begin; at < end; at += kRun) {
    Floats plain[2] = {}, weighted[2] = {};
    const auto add = [&](int64_t i, Floats n, Floats grad_y, int accumulator) XBENCH_LAMBDA {
      const Floats w = load(weight + i), product = grad_y * n;
      weighted[accumulator] = multiply_add(product, w, weighted[accumulator]);
      const Floats weight_sum = load(column_sums + i) + product;
      if constexpr (kLayerNorm) {
        plain[accumulator] = multiply_add(grad_y, w, plain[accumulator]);
        store(bias_sums + i, load(bias_sums + i) + grad_y);
      }
      store(column_sums + i, weight_sum);
    };
    for_each_pair<T>(
        at, min_of(end, at + kRun),
        [&](int64_t i) XBENCH_LAMBDA {
          prefetch(next.h, i * sizeof(T));
          if (next.grad_residual_out) prefetch(next.grad_residual_out, i * sizeof(T));
        },
        [&](int64_t i) XBENCH_LAMBDA {
          const Pair h = load_pair(in.h + i), grad_y = load_pair(in.grad_y + i);
          add(i, saved.normalised(h.first), grad_y.first, 0);
          add(i + kLanes, saved.normalised(h.second), grad_y.second, 1);
        },
        [&](int64_t i, auto count) XBENCH_LAMBDA {
          const Floats n = first_lanes(saved.normalised(load(in.h + i, count)), count);
          add(i, n, load(in.grad_y + i, count), 0);
        });
    if constexpr (kLayerNorm) total.plain += reduce_lanes<plus>(plain[0] + plain[1])[0];
    total.weighted += reduce_lanes<plus>(weighted[0] + weighted[1])[0];
  }
  return total;
}

template <class T, bool kLayerNorm>
void write_grad_x(const NormArgs& args, int64_t row, int64_t begin, int64_t end, RowSums means) {
  const BackwardInput<T> in(args, row), next(args, args.row_to_prefetch(row));
  const Saved<kLayerNorm> saved(args, row);
  const float* weight = static_cast<const float*>(args.weight);
  T* grad_x = static_cast<T*>(args.grad_x) + row * args.cols;
  const bool stream = kCanStream && args.stream;
  const Floats minus_plain = splat(static_cast<float>(-means.plain));
  const Floats minus_weighted = splat(static_cast<float>(-means.weighted));
  const auto gradient = [&](int64_t i, Floats h, Floats grad_y, Floats added) XBENCH_LAMBDA {
    const Floats w = load(weight + i);
    const Floats g = kLayerNorm ? multiply_add(grad_y, w, minus_plain) : grad_y * w;
    return multiply_add(multiply_add(saved.normalised(h), minus_weighted, g), saved.rstd, added);
  };
  for_each_pair<T>(
      begin, end, [&](int64_t i) XBENCH_LAMBDA { prefetch(next.grad_y, i * sizeof(T)); },
      [&](int64_t i) XBENCH_LAMBDA {
        const Pair h = load_pair(in.h + i), grad_y = load_pair(in.grad_y + i);
        const Pair added = in.grad_residual_out ? load_pair(in.grad_residual_out + i) : Pair{};
        const Pair result = {gradient(i, h.first, grad_y.first, added.first),
                             gradient(i + kLanes, h.second, grad_y.second, added.second)};
        stream ? store_pair(grad_x + i, result, Streamed{})
               : store_pair(grad_x + i, result, Full{});
      },
      [&](int64_t i, auto count) XBENCH_LAMBDA {
        const Floats added =
            in.grad_residual_out ? load(in.grad_residual_out + i, count) : Floats{};
        store(grad_x + i, gradient(i, load(in.h + i, count), load(in.grad_y + i, count), added),
              count);
      });
}

// The column sums of each block of rows.
struct BlockSums {
  float* data;
  int64_t blocks, pitch;
  int64_t split_cols;  // so many columns are in the order of even and odd elements

  // In float64, as there may be thousands of blocks.
  XBENCH_INLINE Floats total(int64_t i) const {
    if (blocks == 1) return load(data + i);
    typedef double Doubles __attribute__((vector_size(8 * kLanes)));
    Doubles sum{};
    for (int64_t block = 0; block < blocks; ++block) {
      sum += __builtin_convertvector(load(data + block * pitch + i), Doubles);
    }
    return __builtin_convertvector(sum, Floats);
  }
};

template <class W>
void write_totals(BlockSums sums, void* output, int64_t begin, int64_t end) {
  W* to = static_cast<W*>(output);
  for (; begin < min_of(end, sums.split_cols); begin += kPair) {
    const Pair totals = interleaved({sums.total(begin), sums.total(begin + kLanes)});
    store(to + begin, totals.first, Full{});
    store(to + begin + kLanes, totals.second, Full{});
  }
  for (; begin + kLanes <= end; begin += kLanes) store(to + begin, sums.total(begin), Full{});
  if (begin < end) store(to + begin, sums.total(begin), static_cast<int>(end - begin));
}

// The parts that differ from form to form. The rest is compiled once.
struct BackwardForm {
  decltype(&sum_row<float, false>) sum;
  decltype(&write_grad_x<float, false>) write;
  decltype(&write_totals<float>) write_columns;
  bool has_bias;
  int64_t split_cols;
};

inline int run_norm_backward(const NormArgs& args, const BackwardForm& form) {
  // A float32 sum over more rows than this would lose digits.
  constexpr int64_t kMaxBlockRows = 256;
  const int64_t rows = args.rows, cols = args.cols;
  const int threads = threads_for(rows * cols, kNormElementsPerThread, args.threads);
  const bool splits = splits_rows(rows, cols, threads);
  const RowSplit split{cols, splits ? threads_for(cols, kNormElementsPerThread, threads) : 1};
  const int row_threads = splits ? 1 : threads;
  const int64_t blocks = min_of(rows, round_up(ceil_div(rows, kMaxBlockRows), row_threads));
  const int64_t pitch = (form.has_bias ? 2 : 1) * padded(cols);
  float* sums = scratch(Scratch::kShared, blocks * pitch);
  if (!sums) return ENOMEM;

  const double inverse_cols = 1.0 / static_cast<double>(cols);
  for_each_unit(blocks, row_threads, 0, [&](int64_t block, float*) {
    float* own = sums + block * pitch;
    __builtin_memset(own, 0, pitch * sizeof(float));
    const auto first_row = [&](int64_t of) {
      return of * (rows / blocks) + min_of(of, rows % blocks);
    };
    for (int64_t row = first_row(block), last = first_row(block + 1); row < last; ++row) {
      RowSums total;
      split.for_each_piece(
          [&](int64_t begin, int64_t end) { return form.sum(args, row, begin, end, own); },
          [&](RowSums piece) {
            total = {total.plain + piece.plain, total.weighted + piece.weighted};
          });
      const RowSums means = {total.plain * inverse_cols, total.weighted * inverse_cols};
      split.for_each_piece(
          [&](int64_t begin, int64_t end) { form.write(args, row, begin, end, means); });
    }
  });

  const RowSplit columns{cols, threads_for(blocks * pitch, 2 * kNormElementsPerThread, threads)};
  columns.for_each_piece([&](int64_t begin, int64_t end) {
    form.write_columns({sums, blocks, pitch, form.split_cols}, args.grad_weight, begin, end);
    if (!form.has_bias) return;
    form.write_columns({sums + padded(cols), blocks, pitch, form.split_cols}, args.grad_bias, begin,
                       end);
  });
  return XBENCH_OK;
}

template <class T, bool kLayerNorm>
int norm_backward(const xbench_args& given) {
  if (given.inner != 1 || given.quant != XBENCH_QUANT_NONE) return XBENCH_UNSUPPORTED;
  if (given.cols == 0) return XBENCH_OK;
  NormArgs args(given, sizeof(T));
  const int64_t bytes = args.rows * args.cols * sizeof(T) * (args.grad_residual_out ? 4 : 3);
  // Only then does every row start on a cache line.
  args.stream =
      paired_cols(args.cols) == args.cols && uses_streaming_stores(args, bytes, args.cols);

  float* weight = scratch(Scratch::kWeights, padded(args.cols));
  if (!weight) return ENOMEM;
  widen_weights<T>(args, args.weight, args.weight_offset, weight);
  args.weight = weight;
  const int64_t split_cols = std::is_same_v<T, Bfloat16> ? paired_cols(args.cols) : 0;
  for (int64_t i = 0; i < split_cols; i += kPair) {
    store_pair(weight + i, {load(weight + i, Even{}), load(weight + i, Odd{})}, Full{});
  }
  const auto write_columns = args.float32_weights ? write_totals<float> : write_totals<T>;
  return run_norm_backward(args, {sum_row<T, kLayerNorm>, write_grad_x<T, kLayerNorm>,
                                  write_columns, kLayerNorm, split_cols});
}

}  // namespace
}  // namespace xbench::cpu
