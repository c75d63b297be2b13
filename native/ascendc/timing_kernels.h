// The kernels that the timer needs. Each function queues one and returns the launch's status.
#pragma once

#include <cstdint>

#include "acl/acl.h"

namespace xbench::ascend {

aclError queue_copy(void* to, const void* from, int64_t bytes, int64_t cores, aclrtStream stream);
// `bytes` is a multiple of 32.
aclError queue_read(const void* from, int64_t bytes, int64_t cores, aclrtStream stream);
aclError queue_spin(double duration_us, aclrtStream stream);
aclError queue_empty(aclrtStream stream);

}  // namespace xbench::ascend
