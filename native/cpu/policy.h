// How a launch uses the machine, by the class of its shape.
#pragma once

#include <xbench.h>

#include <cerrno>

#include "cpu/machine.h"
#include "cpu/pool.h"
#include "cpu/scratch.h"
#include "cpu/vector/vector.h"

namespace xbench::cpu {
namespace {

// A thread is worth its hand-over, about a microsecond, only for `least` elements or more.
inline int threads_for(int64_t elements, int64_t least, int most) {
  return static_cast<int>(greater<int64_t>(1, lesser<int64_t>(most, elements / least)));
}

// Whether all threads should share each row, rather than take whole rows.
inline bool shares_rows(int64_t rows, int64_t cols, int threads) {
  // A row this wide has left a core's own cache by its second pass, and needs as much scratch.
  if (cols > (1 << 18)) return true;
  const bool uneven = rows % threads != 0 && rows < 4 * threads;
  return uneven && cols >= 16384 && (rows == 1 || cols >= 8192 * threads);
}

// Outputs that the cache cannot keep are written round it, which saves reading their lines first.
// `run` is how many elements are written in a row: lines that two runs share stream badly.
inline bool streams(const xbench_args& args, int64_t bytes, int64_t run) {
  const auto address = [](const void* output) { return reinterpret_cast<uintptr_t>(output); };
  const uintptr_t addresses = address(args.y) | address(args.residual_out) | address(args.scores) |
                              address(args.probs) | address(args.keep);
  return kCanStream && bytes > (1 << 20) &&
         static_cast<size_t>(bytes) > last_level_cache_bytes() / 2 && addresses % 64 == 0 &&
         (run >= 512 || run % 32 == 0);
}

// Runs body(unit, own scratch) for each unit. Returns a status for xbench_launch.
template <class Body>
int for_each_unit(int64_t units, int threads, int64_t scratch_floats, const Body& body) {
  int status = XBENCH_OK;
  parallel_for(units, threads, [&](int64_t begin, int64_t end) {
    float* own = scratch_floats ? scratch(Scratch::kOwn, scratch_floats) : nullptr;
    if (scratch_floats && !own) return __atomic_store_n(&status, ENOMEM, __ATOMIC_RELAXED);
    for (int64_t unit = begin; unit < end; ++unit) body(unit, own);
    finish_streaming();
  });
  return status;
}

}  // namespace
}  // namespace xbench::cpu
