// The kernels, as built for each instruction set.
#pragma once

#include <xbench.h>

#include <cstddef>

namespace xbench::cpu {

struct Kernels {
  const char* isa;
  int (*launch)(const xbench_args& args);
  void (*copy)(void* to, const void* from, size_t bytes, int threads);
};

extern const Kernels portable, avx2, avx512;

// The kernels for the best instruction set that the CPU has, or for a lower one that
// $XBENCH_CPU_ISA names. Null if that variable has an unknown value.
const Kernels* chosen_kernels();

}  // namespace xbench::cpu
