// xbench_launch and xbench_features, and the choice of instruction set.
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>

#include "common/complete_args.h"
#include "cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace xbench::cpu {
namespace {

const Kernels* choose() {
  const char* variable = std::getenv("XBENCH_CPU_ISA");
  const char* max_isa = variable && *variable ? variable : "avx512";
  if (std::strcmp(max_isa, "portable") == 0) return &portable;
  const bool may_use_avx512 = std::strcmp(max_isa, "avx512") == 0;
  if (!may_use_avx512 && std::strcmp(max_isa, "avx2") != 0) return nullptr;
#ifdef __x86_64__
  // Older compilers have no name for F16C in __builtin_cpu_supports.
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 = __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl");
    return may_use_avx512 && has_avx512 ? &avx512 : &avx2;
  }
#endif
  return &portable;
}

// A positive status is an errno.
int launch(const xbench_args& args) {
  const Kernels* kernels = chosen_kernels();
  if (!kernels || args.rows < 0 || args.cols < 0 || args.inner < 0) return EINVAL;
  if (args.row_stride != 0 && args.row_stride < args.cols) return EINVAL;
  try {
    return kernels->launch(args);
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
}

}  // namespace

const Kernels* chosen_kernels() {
  static const Kernels* const kernels = choose();
  return kernels;
}

}  // namespace xbench::cpu

const char* xbench_features() {
  return "backward fp8 quant_static quant_group weight_offset weight_dtype row_stride";
}

int xbench_launch(const xbench_args* args) {
  // A copy would add a tenth to the smallest launches.
  if (args->struct_bytes >= static_cast<int>(sizeof *args)) return xbench::cpu::launch(*args);
  return xbench::cpu::launch(xbench::complete_args(args));
}
