// The small kernels that timing needs. Each call queues one, and returns the runtime's status.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xbench::gpu {

int launch_copy(void* to, const void* from, size_t bytes, void* stream);
int launch_empty(void* stream);
int launch_spin(uint64_t ticks, void* stream);
// Sets *differ to 1 if the ranges differ.
int launch_compare(const void* a, const void* b, size_t bytes, uint32_t* differ, void* stream);
// Reads the buffer, and may write *sink.
int launch_evict(const void* buffer, size_t bytes, uint32_t* sink, void* stream);

}  // namespace xbench::gpu
