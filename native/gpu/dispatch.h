// From run-time arguments to a kernel's template arguments, and on to its launch.
#pragma once

#include <primitives.h>
#include <xbench.h>

#include <type_traits>

#include "gpu/tilings.h"

namespace xbench::gpu {

// Each has its own translation unit, so that they compile in parallel.
template <class T>
int launch_norm(const xbench_args& args, const Limits& limits);
int launch_norm_backward(const xbench_args& args, const Limits& limits);
int launch_softmax_rows(const xbench_args& args, const Limits& limits);
int launch_softmax_columns(const xbench_args& args, const Limits& limits);

bool is_valid_backward(const xbench_args& args);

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

// Calls `use` with the index as a constant.
template <size_t kCount, size_t kIndex = 0, class Use>
int with_index(size_t index, Use use) {
  if constexpr (kIndex < kCount) {
    return index == kIndex ? use(std::integral_constant<size_t, kIndex>{})
                           : with_index<kCount, kIndex + 1>(index, use);
  } else {
    return XBENCH_UNSUPPORTED;
  }
}

constexpr bool is_compiled(Scope scope) { return kMayHaveClusters || scope != Scope::kCluster; }

// Every kernel is a class with Params and a static run(). It may set kThreadsPerSm, the number of
// threads that must fit on one SM, which limits the registers per thread. With 0 the compiler
// chooses.
template <class Kernel, class = void>
constexpr int kThreadsPerSm = 0;
template <class Kernel>
constexpr int kThreadsPerSm<Kernel, std::void_t<decltype(Kernel::kThreadsPerSm)>> =
    Kernel::kThreadsPerSm;

template <class Kernel>
constexpr int kBlockThreads = kThreadsPerSm<Kernel> % kMaxThreads ? kMaxThreads / 2 : kMaxThreads;

template <class Kernel>
XB_KERNEL(kBlockThreads<Kernel>, kThreadsPerSm<Kernel> / kBlockThreads<Kernel>)
void entry(const typename Kernel::Params params) {
  Kernel::run(params);
}

template <class Kernel>
int launch(const Grid& grid, typename Kernel::Params params, void* stream) {
  return launch_kernel(kernel_handle(entry<Kernel>, kBlockThreads<Kernel>), grid, &params, stream);
}

}  // namespace xbench::gpu
