// From run-time arguments to a kernel's template arguments, and on to its launch.
#pragma once

#include <primitives.h>
#include <xbench.h>

#include <type_traits>

namespace xbench::gpu {

// One translation unit each, so that they compile side by side.
int launch_rmsnorm(const xbench_args& args, const Limits& limits);
int launch_layernorm(const xbench_args& args, const Limits& limits);
int launch_softmax_rows(const xbench_args& args, const Limits& limits);
int launch_softmax_columns(const xbench_args& args, const Limits& limits);

template <class Use>
int with_dtype(int dtype, Use use) {
  switch (dtype) {
    case XBENCH_FLOAT32:
      return use(float{});
    case XBENCH_FLOAT16:
      return use(Half{});
    case XBENCH_BFLOAT16:
      return use(BFloat16{});
    default:
      return XBENCH_UNSUPPORTED;
  }
}

// Every kernel is a class with Params and a static run(). One whose threads have few bytes in
// flight sets kLean, which trades registers for twice the threads on a processor.
template <class Kernel, class = void>
constexpr bool kIsLean = false;
template <class Kernel>
constexpr bool kIsLean<Kernel, std::void_t<decltype(Kernel::kLean)>> = Kernel::kLean;

template <class Kernel>
XB_KERNEL(kIsLean<Kernel>)
void entry(const typename Kernel::Params params) {
  Kernel::run(params);
}

template <class Kernel>
int launch(const Grid& grid, typename Kernel::Params params, void* stream) {
  return launch_kernel(kernel_handle(entry<Kernel>), grid, &params, stream);
}

}  // namespace xbench::gpu
