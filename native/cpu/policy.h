// The tuning rules: how many threads a launch uses, how they divide the rows, and when stores
// bypass the cache.
#pragma once

#include <xbench.h>

#include <cerrno>

#include "cpu/machine.h"
#include "cpu/pool.h"
#include "cpu/scratch.h"
#include "cpu/vector/vector.h"

namespace xbench::cpu {
namespace {

// Handing work to a thread costs about a microsecond, so each thread gets at least `min_elements`.
inline int threads_for(int64_t elements, int64_t min_elements, int max_threads) {
  return static_cast<int>(
      max_of<int64_t>(1, min_of<int64_t>(max_threads, elements / min_elements)));
}

// Whether each row should be split between the threads, instead of each thread taking whole rows.
inline bool splits_rows(int64_t rows, int64_t cols, int threads) {
  // A row this wide no longer fits a core's private cache, and each thread would need a whole row
  // of scratch memory.
  if (cols > (1 << 18)) return true;
  const bool uneven = rows % threads != 0 && rows < 4 * threads;
  return uneven && cols >= 16384 && (rows == 1 || cols >= 8192 * threads);
}

// Outputs too large for the cache use streaming stores, which saves reading their lines first.
// `run` is the number of consecutive elements that one loop writes. Streaming stores are slow on a
// line that two runs share.
inline bool uses_streaming_stores(const xbench_args& args, int64_t bytes, int64_t run) {
  const auto address = [](const void* output) { return reinterpret_cast<uintptr_t>(output); };
  const uintptr_t addresses = address(args.y) | address(args.residual_out) | address(args.scores) |
                              address(args.probs) | address(args.keep) | address(args.grad_x);
  return kCanStream && bytes > (1 << 20) &&
         static_cast<size_t>(bytes) > last_level_cache_bytes() / 2 && addresses % 64 == 0 &&
         (run >= 512 || run % 32 == 0);
}

// Runs body(unit, the thread's scratch memory) for each unit of work. Returns a status for
// xbench_launch.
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
