// The process's one pool of threads. They spin briefly after a job, and then sleep.
#pragma once

#include <cstdint>

namespace xbench::cpu {

using Task = void (*)(const void* context, int64_t begin, int64_t end) noexcept;

// Calls `task` on ranges that together cover [0, count), on up to `threads` threads including the
// caller.
void run_in_pool(int64_t count, int threads, Task task, const void* context);

void wait_for_pool_to_sleep();

// `body` takes a range. Each instantiation is private to its lambda, so the linker cannot merge
// ones that were compiled for different instruction sets.
template <class Body>
void parallel_for(int64_t count, int threads, const Body& body) {
  if (threads <= 1 || count <= 1) return body(int64_t{0}, count);
  const Task task = [](const void* context, int64_t begin, int64_t end) noexcept {
    (*static_cast<const Body*>(context))(begin, end);
  };
  run_in_pool(count, threads, task, &body);
}

}  // namespace xbench::cpu
