// What the system says of its processors and memory.
#pragma once

#include <cstddef>
#include <string>

namespace xbench::cpu {

std::string processor_name();
// The CPUs that this process may use.
int usable_cpus();
// The sum of their outermost caches.
size_t last_level_cache_bytes();
// What can be had without swapping, or passing a container's limit.
size_t available_memory_bytes();

}  // namespace xbench::cpu
