// Work that overlaps, from machine.cpp.
#pragma once

#include <primitives.h>

#include <cstddef>

namespace xbench::gpu {

constexpr bool kHasAsyncCopy = true;

// A copy completes only when it is waited for, which exposes a missing wait.
void copy_to_shared(void* to, const void* from, bool valid);
void commit_copies();
void complete_copies(size_t pending);
void sync_grid();

inline void let_next_kernel_start() {}
void wait_for_previous_kernel();
void discard_line(void* line);
void cluster_receive_again(Mbarrier* mbarrier, unsigned exchange, unsigned messages);

template <int kPending>
void wait_for_copies() {
  complete_copies(kPending);
}

}  // namespace xbench::gpu
