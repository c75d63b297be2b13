// What gpu/parked_columns.h needs, from machine.cpp.
#pragma once

#include <cstddef>

namespace xbench::gpu {

constexpr bool kCanPark = true;

// A copy lands only when it is waited for.
void copy_to_shared(void* to, const void* from, bool valid);
void close_copies();
void land_copies(size_t pending);
void sync_grid();

template <int kPending>
void await_copies() {
  land_copies(kPending);
}

}  // namespace xbench::gpu
