// Loads and stores of part of a vector, for instruction sets without masked accesses.
#pragma once

#include "cpu/vector/types.h"

namespace xbench::cpu {
namespace {

// One fixed-size copy for each bit of the count, because a real call of memcpy would spill every
// register.
template <int kLaneBytes, int kBit = kLanes / 2>
XBENCH_INLINE void copy_lanes(void* to, const void* from, int count) {
  if (count & kBit) {
    const int at = (count & (kLanes - 2 * kBit)) * kLaneBytes;
    __builtin_memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at,
                     kBit * kLaneBytes);
  }
  if constexpr (kBit > 1) copy_lanes<kLaneBytes, kBit / 2>(to, from, count);
}

template <class V>
XBENCH_INLINE void store_lanes(void* to, V lanes, int count) {
  copy_lanes<sizeof(V) / kLanes>(to, &lanes, count);
}

}  // namespace
}  // namespace xbench::cpu
