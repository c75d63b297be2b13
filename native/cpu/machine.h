// What the operating system reports about the CPUs and the memory.
#pragma once

#include <cstddef>
#include <string>

namespace xbench::cpu {

std::string processor_name();
// The CPUs that this process may use.
int usable_cpus();
// The total size of those CPUs' last-level caches.
size_t last_level_cache_bytes();
// How much can be allocated without swapping and without exceeding a container's limit.
size_t available_memory_bytes();

}  // namespace xbench::cpu
