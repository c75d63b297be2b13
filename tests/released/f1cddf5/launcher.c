/* A float32 launcher, compiled against the header of f1cddf5. It reads every field of xbench_args,
 * and returns an error code if the positional operands differ from the named ones. */
#include <math.h>
#include <string.h>

#include "xbench_f1cddf5.h"

enum { BAD_FIELD = 101, BAD_INPUTS = 102, BAD_OUTPUTS = 103, BAD_PARAMS = 104 };

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

/* A tensor that the case lacks is null, and has no position. */
static int same_pointers(const void* const* positional, const void* const* named, int count) {
  for (int i = 0; i < count; ++i) {
    if (named[i] && *positional++ != named[i]) return 0;
  }
  return 1;
}

static int same_params(const xbench_args* a) {
  const double* p = a->params;
  if (a->op == XBENCH_SOFTMAX) return p[0] == (a->inner == 1 ? -1 : 1);
  if (a->op == XBENCH_SOFTMAX_DROPOUT) {
    return p[0] == -1 && (float)p[1] == a->divisor && (float)p[2] == a->drop;
  }
  if ((float)p[0] != a->eps || p[1] != (a->residual != 0) || p[2] != a->quant) return 0;
  return a->op == XBENCH_LAYERNORM || p[3] == (a->rstd != 0);
}

static void norm_row(const xbench_args* a, int64_t row) {
  const int64_t n = a->cols, start = row * n;
  const float *x = a->x, *residual = a->residual, *weight = a->weight, *bias = a->bias;
  double v[n], mean = 0, squares = 0, largest = 0;
  for (int64_t i = 0; i < n; ++i) {
    v[i] = residual ? x[start + i] + residual[start + i] : x[start + i];
    if (residual) ((float*)a->residual_out)[start + i] = v[i];
    if (a->op == XBENCH_LAYERNORM) mean += v[i] / n;
  }
  for (int64_t i = 0; i < n; ++i) squares += (v[i] - mean) * (v[i] - mean);
  const double rstd = 1 / sqrt(squares / n + a->eps);
  if (a->rstd) a->rstd[row] = rstd;
  for (int64_t i = 0; i < n; ++i) {
    v[i] = (v[i] - mean) * rstd * weight[i] + (bias ? bias[i] : 0);
    if (a->quant == XBENCH_QUANT_SMOOTH) v[i] *= a->x_scale[i];
    largest = fmax(largest, fabs(v[i]));
  }
  if (a->quant == XBENCH_QUANT_NONE) {
    for (int64_t i = 0; i < n; ++i) ((float*)a->y)[start + i] = v[i];
    return;
  }
  a->y_scale[row] = largest > 0 ? largest / 127 : 1;
  for (int64_t i = 0; i < n; ++i) ((int8_t*)a->y)[start + i] = lrint(v[i] / a->y_scale[row]);
}

static void softmax_row(const float* x, float* y, int64_t n, int64_t stride) {
  double largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < n; ++i) largest = fmax(largest, x[i * stride]);
  for (int64_t i = 0; i < n; ++i) sum += exp(x[i * stride] - largest);
  for (int64_t i = 0; i < n; ++i) y[i * stride] = exp(x[i * stride] - largest) / sum;
}

/* SplitMix64, with its counter in the workspace. */
static double uniform(const xbench_args* a) {
  uint64_t z = a->seed + ++*(uint64_t*)a->workspace * 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return ((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

static void dropout_row(const xbench_args* a, int64_t row) {
  const float *x = a->x, *mask = a->mask;
  float *scores = a->scores, *probs = a->probs, *y = a->y;
  const int64_t start = row * a->cols, end = start + a->cols;
  for (int64_t i = start; i < end; ++i) scores[i] = x[i] / a->divisor + mask[i];
  softmax_row(scores + start, probs + start, a->cols, 1);
  for (int64_t i = start; i < end; ++i) {
    a->keep[i] = uniform(a) >= a->drop;
    y[i] = a->keep[i] ? probs[i] / (1 - a->drop) : 0;
  }
}

/* The op of gate.py, which has positional operands only. */
static int gate(const xbench_args* a) {
  const float *x = a->inputs[0], *up = a->inputs[1], *gain = a->inputs[2];
  float *y = a->outputs[0], *doubled = a->outputs[1];
  const double factor = a->params[0] * (a->params[1] ? -1 : 1);
  for (int64_t i = 0; i < a->rows * a->cols; ++i) {
    y[i] = factor * (a->params[2] == 1 ? fabs(x[i]) : x[i]) * up[i] * gain[i % a->cols];
    doubled[i] = 2 * x[i];
  }
  return XBENCH_OK;
}

int xbench_launch(const xbench_args* a) {
  static const char* const names[] = {"gate", "rmsnorm", "layernorm", "softmax", "softmax_dropout"};
  if (a->struct_bytes < (int32_t)sizeof *a || a->threads < 1 || a->stream) return BAD_FIELD;
  if (a->dtype == XBENCH_FLOAT16 || a->dtype == XBENCH_BFLOAT16) return XBENCH_UNSUPPORTED;
  if (a->dtype != XBENCH_FLOAT32 || a->op < 0 || a->op >= COUNT(names)) return BAD_FIELD;
  if (a->op == XBENCH_OTHER) return strcmp(a->op_name, "gate") ? XBENCH_UNSUPPORTED : gate(a);
  if (strcmp(a->op_name, names[a->op])) return BAD_FIELD;

  const void* inputs[] = {a->x, a->weight, a->bias, a->residual, a->x_scale, a->mask};
  const void* outputs[] = {a->y,      a->residual_out, a->y_scale, a->rstd,
                           a->scores, a->probs,        a->keep};
  if (!same_pointers(a->inputs, inputs, COUNT(inputs))) return BAD_INPUTS;
  if (!same_pointers((const void* const*)a->outputs, outputs, COUNT(outputs))) return BAD_OUTPUTS;
  if (!same_params(a)) return BAD_PARAMS;

  for (int64_t row = 0; row < a->rows; ++row) {
    if (a->op == XBENCH_SOFTMAX) {
      for (int64_t i = 0; i < a->inner; ++i) {
        const int64_t start = row * a->cols * a->inner + i;
        softmax_row((const float*)a->x + start, (float*)a->y + start, a->cols, a->inner);
      }
    } else if (a->op == XBENCH_SOFTMAX_DROPOUT) {
      dropout_row(a, row);
    } else {
      norm_row(a, row);
    }
  }
  return XBENCH_OK;
}
