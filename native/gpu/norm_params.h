// What a norm's kernel is launched with.
#pragma once

#include "gpu/plan.h"

namespace xbench::gpu {

template <class T>
struct NormParams {
  RowShape shape;
  const T* x;
  const T* weight;
  const T* bias;
  const T* residual;
  const float* x_scale;
  void* y;
  T* residual_out;
  float eps;
  float inverse_cols;
  float* rstd;
  float* y_scale;
  PrefetchPlan prefetch_plan;
};

// For the serving forms. What a plain rmsnorm needs before it can load is in the first cache line.
template <class T>
struct ServingParams {
  RowShape shape;
  const T* x;
  const void* weight;
  uint32_t gap;  // elements between the end of one row of x and the start of the next
  int16_t lanes;
  bool float32_weights;
  bool fp8;
  const void* bias;
  const T* residual;
  const float* scale;  // null unless it is static
  const float* x_scale;
  T* residual_out;
  float eps;
  float inverse_cols;
  float weight_offset;
  int group_log2;  // 0 unless each group has a scale
  float largest_code;
  float inverse_largest_code;
  void* y;  // in the last line, which issue_loads() then fetches early
  float* rstd;
  float* y_scale;
  PrefetchPlan prefetch_plan;
  uint32_t prefetch_rows;
};

}  // namespace xbench::gpu
