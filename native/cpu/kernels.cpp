// Compiled once for each instruction set, which XBENCH_ISA names. See vector/types.h.
#include "cpu/kernels.h"

#include "cpu/copy.h"
#include "cpu/norm.h"
#include "cpu/norm_backward.h"
#include "cpu/softmax_columns.h"
#include "cpu/softmax_rows.h"

namespace xbench::cpu {
namespace {

template <class T, bool kDropout>
int softmax(const xbench_args& args, const Philox* philox = nullptr) {
  const int64_t elements = args.rows * args.cols * args.inner;
  if (elements == 0) return XBENCH_OK;
  const int64_t bytes = elements * (kDropout ? 5 * sizeof(T) + 1 : 2 * sizeof(T));
  // Narrow rows are written a whole tile at a time.
  const int64_t run = args.inner == 1 ? kTile : args.inner;
  const Softmax job{args,
                    sizeof(T),
                    threads_for(elements, kDropout ? 2048 : 4096, args.threads),
                    uses_streaming_stores(args, bytes, run),
                    philox,
                    load_scores<T, kDropout>,
                    store_outputs<T, kDropout>};
  return args.inner == 1 ? softmax_rows(job) : softmax_columns(job);
}

template <class T>
int launch_as(const xbench_args& args) {
  switch (args.op) {
    case XBENCH_RMSNORM:
      return norm<T, false>(args);
    case XBENCH_LAYERNORM:
      return norm<T, true>(args);
    case XBENCH_RMSNORM_BACKWARD:
      return norm_backward<T, false>(args);
    case XBENCH_LAYERNORM_BACKWARD:
      return norm_backward<T, true>(args);
    case XBENCH_SOFTMAX:
      return softmax<T, false>(args);
    case XBENCH_SOFTMAX_DROPOUT: {
      if (!args.workspace) return EINVAL;
      auto* launches = static_cast<uint64_t*>(args.workspace);
      const Philox philox(args.seed, __atomic_fetch_add(launches, 1, __ATOMIC_RELAXED));
      return softmax<T, true>(args, &philox);
    }
    default:
      return XBENCH_UNSUPPORTED;
  }
}

int launch(const xbench_args& args) {
  switch (args.dtype) {
    case XBENCH_FLOAT32:
      return launch_as<float>(args);
    case XBENCH_FLOAT16:
      return launch_as<Float16>(args);
    case XBENCH_BFLOAT16:
      return launch_as<Bfloat16>(args);
    default:
      return XBENCH_UNSUPPORTED;
  }
}

}  // namespace

#define XBENCH_QUOTED(word) #word
#define XBENCH_NAME_OF(macro) XBENCH_QUOTED(macro)
const Kernels XBENCH_ISA = {XBENCH_NAME_OF(XBENCH_ISA), launch, copy};

}  // namespace xbench::cpu
