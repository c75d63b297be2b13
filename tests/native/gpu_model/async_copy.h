// What gpu/shared_memory_columns.h needs, from machine.cpp.
#pragma once

#include <cstddef>

namespace xbench::gpu {

constexpr bool kHasAsyncCopy = true;

// A copy completes only when it is waited for, which exposes a missing wait.
void copy_to_shared(void* to, const void* from, bool valid);
void commit_copies();
void complete_copies(size_t pending);
void sync_grid();

template <int kPending>
void wait_for_copies() {
  complete_copies(kPending);
}

}  // namespace xbench::gpu
