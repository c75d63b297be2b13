// Vector types, as wide as this build's instruction set. Their operators are the compiler's.
//
// kernels.cpp is compiled once for each instruction set. So everything that it includes from this
// folder has internal linkage, and calls no inline function of the standard library. The linker
// keeps one copy of such a function for the whole program, and might pick one that this CPU cannot
// run.
#pragma once

#include <cstdint>
#include <utility>

#define XBENCH_INLINE inline __attribute__((always_inline))
#define XBENCH_LAMBDA __attribute__((always_inline))

namespace xbench::cpu {
namespace {

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define XBENCH_PRIMITIVES "cpu/vector/avx512.h"
constexpr int kLanes = 16;
#elif defined(__AVX2__) && defined(__F16C__) && defined(__FMA__)
#define XBENCH_PRIMITIVES "cpu/vector/avx2.h"
constexpr int kLanes = 8;
#else
#define XBENCH_PRIMITIVES "cpu/vector/portable.h"
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Uints __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Shorts __attribute__((vector_size(2 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(kLanes)));
typedef uint64_t Longs __attribute__((vector_size(4 * kLanes)));  // half as many lanes

// A count of lanes is either Full or an int from 1 to kLanes − 1. The remaining lanes are loaded as
// zeros, and their memory is never accessed.
struct Full {};
// A full vector that is stored with aligned streaming stores. A loop must not alternate such stores
// between two cache lines: at some addresses that is five times slower on AMD's Zen 3.
struct Streamed : Full {};

}  // namespace
}  // namespace xbench::cpu
