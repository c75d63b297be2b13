// For a device without thread-block clusters. The kernels test kHasClusters before they use the
// rest, which is here only so that they compile.
#pragma once

#include <cstdint>

namespace xbench::gpu {

constexpr bool kHasClusters = false;

struct Mbarrier {
  uint64_t unused;
};

__device__ inline void cluster_init(Mbarrier*, int, unsigned) {}
template <class Message>
__device__ inline void cluster_send(Message*, Mbarrier*, unsigned, bool, const Message&) {}
__device__ inline void cluster_receive(Mbarrier*) {}
__device__ inline void cluster_receive_again(Mbarrier*, unsigned, unsigned) {}

}  // namespace xbench::gpu
