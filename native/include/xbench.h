/* The C interface between xbench and a kernel: docs/own-kernels.md.
 *
 * A launcher is a shared library that defines xbench_launch. Fields are only ever added at the end
 * of xbench_args, so a launcher built against an older header keeps working.
 */
#ifndef XBENCH_H_
#define XBENCH_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum xbench_op {
  XBENCH_OTHER = 0, /* any other op: see op_name, and the fields after it */
  XBENCH_RMSNORM = 1,
  XBENCH_LAYERNORM = 2,
  XBENCH_SOFTMAX = 3,
  XBENCH_SOFTMAX_DROPOUT = 4,
  XBENCH_RMSNORM_BACKWARD = 5,
  XBENCH_LAYERNORM_BACKWARD = 6
};

enum xbench_dtype { XBENCH_FLOAT32 = 0, XBENCH_FLOAT16 = 1, XBENCH_BFLOAT16 = 2 };

enum xbench_quant {
  XBENCH_QUANT_NONE = 0,
  XBENCH_QUANT_DYNAMIC = 1,
  XBENCH_QUANT_SMOOTH = 2,
  XBENCH_QUANT_STATIC = 3, /* scale is given, and y_scale is null */
  XBENCH_QUANT_GROUP = 4   /* y_scale is [rows, cols / group] */
};

enum xbench_quant_dtype { XBENCH_INT8 = 0, XBENCH_FP8_E4M3 = 1, XBENCH_FP8_E4M3FNUZ = 2 };

/* What xbench_launch returns. A positive value is an error code of the vendor's runtime. */
enum xbench_status { XBENCH_OK = 0, XBENCH_UNSUPPORTED = -1 };

#define XBENCH_WORKSPACE_BYTES (4 << 20)
#define XBENCH_BACKWARD_WORKSPACE_BYTES (64 << 20)

/* DLPack's DLTensor, field for field, so a pointer to one can be cast to the other. */
typedef struct xbench_tensor {
  void* data;
  struct {
    int32_t device_type; /* 1: CPU, 2: CUDA, 10: ROCm, 12: any other */
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code; /* 0: int, 1: unsigned, 2: float, 4: bfloat, 5: complex, 6: bool, 10 to 13: fp8 */
    uint8_t bits;
    uint16_t lanes; /* always 1 */
  } dtype;
  int64_t* shape;
  int64_t* strides;     /* in elements, and never null; an output is always dense */
  uint64_t byte_offset; /* always 0 */
} xbench_tensor;

typedef struct xbench_args {
  int32_t struct_bytes; /* the caller's sizeof(xbench_args) */
  int32_t op;           /* enum xbench_op */
  int32_t dtype;        /* enum xbench_dtype: of every tensor below that is void* */
  int32_t quant;        /* enum xbench_quant: unless NONE, y holds one-byte codes */

  /* x is [rows, cols, inner], dense and row-major, and cols is the reduced axis. inner is 1 unless
   * a softmax runs over an axis other than the last. Any of them may be 0. */
  int64_t rows;
  int64_t cols;
  int64_t inner;

  float eps;
  float divisor;
  float drop;
  int32_t threads; /* how many threads a CPU kernel may use */

  /* Tensors live on the kernel's device and are aligned to their element size at least. One that
   * the case lacks is null. */
  const void* x;
  const void* weight;   /* [cols] */
  const void* bias;     /* [cols] */
  const void* residual; /* like x */
  const float* x_scale; /* [cols] */
  const void* mask;     /* like x */

  void* y;
  void* residual_out; /* like x */
  float* rstd;        /* [rows] */
  float* y_scale;     /* [rows] */
  void* scores;       /* like x */
  void* probs;        /* like x */
  uint8_t* keep;      /* like x; each 0 or 1 */

  void* stream; /* cudaStream_t, hipStream_t or aclrtStream; null on a CPU */

  /* XBENCH_WORKSPACE_BYTES on the device, zeroed before a case's first launch. After that only the
   * kernel writes it. A replayed graph repeats its arguments, so dropout keeps its counter here. */
  void* workspace;
  uint64_t seed;

  /* The same operands by position, in the order in which the op declares them. params holds the
   * op's parameters as numbers; a choice is its index. */
  const char* op_name;
  const void* const* inputs;
  void* const* outputs;
  const double* params;

  /* The operands again, each with its own shape, strides and dtype, as an op from a PyTorch
   * reference needs. scalars holds that reference's other arguments, in its order. */
  int32_t num_inputs;
  int32_t num_outputs;
  int32_t num_params;
  int32_t num_scalars;
  const xbench_tensor* input_tensors;
  const xbench_tensor* output_tensors;
  const double* scalars;

  /* The rest is zero unless xbench_features names the feature that a case needs. */
  int32_t quant_dtype;     /* enum xbench_quant_dtype */
  int32_t group;           /* columns that share a scale, with XBENCH_QUANT_GROUP */
  int32_t float32_weights; /* 1: weight, bias and their gradients are float32, whatever dtype is */
  float weight_offset;     /* added to weight, in float32 */
  int64_t row_stride;      /* elements from one row of x to the next; 0 if x is dense */
  const float* scale;      /* [1] */

  /* A norm's backward also reads weight, rstd, and residual_out if there is one, or else x. */
  const void* grad_y;
  const void* grad_residual_out;
  const float* mean; /* [rows] */
  void* grad_x;
  void* grad_weight;       /* [cols] */
  void* grad_bias;         /* [cols] */
  int64_t workspace_bytes; /* XBENCH_BACKWARD_WORKSPACE_BYTES for any backward */
} xbench_args;

/* Queues one launch on args->stream and returns without waiting for it; on a CPU, does the work. */
__attribute__((visibility("default"))) int xbench_launch(const xbench_args* args);

/* Optional: the features that xbench_launch knows, separated by spaces, from "backward fp8
 * quant_static quant_group weight_offset weight_dtype row_stride". It gets no case that needs
 * another. */
__attribute__((visibility("default"))) const char* xbench_features(void);

#ifdef __cplusplus
}
#endif

#endif /* XBENCH_H_ */
