// Queueing a kernel on the vector cores.
#pragma once

#include <cstdint>

#include "acl/acl.h"
#include "kernel_operator.h"

// The launch is the only syntax here that is not C++. It is a macro so that the host model can
// replace it.
#ifndef XBENCH_LAUNCH
// clang-format off
#define XBENCH_LAUNCH(kernel, cores, stream, ...) kernel<<<cores, 0, stream>>>(__VA_ARGS__)
// clang-format on
#endif

namespace xbench::ascend {

inline uint8_t* address(const void* tensor) {
  return static_cast<uint8_t*>(const_cast<void*>(tensor));
}

// A launch returns no status. A failure is stored as the thread's last error.
inline aclError launch_status() { return aclrtGetLastError(ACL_RT_THREAD_LEVEL); }

}  // namespace xbench::ascend
