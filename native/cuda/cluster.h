// Messages between the blocks of a thread-block cluster, from sm_90 on. They are asynchronous
// stores counted by the receiver's barrier: a cluster-wide barrier would also wait for every store
// to global memory before it.
#pragma once

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 900
#include "gpu/no_clusters.h"
#else

#include <cstdint>

namespace xbench::gpu {

constexpr bool kHasClusters = true;

// In shared memory. It serves for one exchange.
struct Inbox {
  uint64_t barrier;
};

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ uint32_t address_in_block(const void* pointer, unsigned rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// Every thread calls these two, once each and in this order, before the first message.
__device__ __forceinline__ void cluster_open(Inbox* inboxes, int count) {
  if (threadIdx.x == 0) {
    for (int i = 0; i < count; ++i) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(shared_address(inboxes + i)));
    }
    asm volatile("fence.mbarrier_init.release.cluster;");
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

__device__ __forceinline__ void cluster_wait_open() {
  asm volatile("barrier.cluster.wait.aligned;" : : : "memory");
}

// Writes a struct of floats to `slot` as it is in the block of that rank.
template <class Message>
__device__ __forceinline__ void cluster_send(Message* slot, Inbox* inbox, unsigned rank,
                                             const Message& message) {
  uint32_t words[sizeof(Message) / 4];
  memcpy(words, &message, sizeof(Message));
  const uint32_t to = address_in_block(slot, rank);
  const uint32_t barrier = address_in_block(inbox, rank);
#pragma unroll
  for (unsigned i = 0; i < sizeof(Message) / 4; ++i) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 :
                 : "r"(to + 4 * i), "r"(words[i]), "r"(barrier)
                 : "memory");
  }
}

// Every thread waits until that many bytes have come. As every block hears from every other, none
// can exit while a message to it is on its way.
__device__ __forceinline__ void cluster_receive(Inbox* inbox, unsigned bytes) {
  const uint32_t barrier = shared_address(inbox);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(barrier), "r"(bytes)
                 : "memory");
  }
  __syncwarp();
  for (uint32_t done = 0; !done;) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
        : "=r"(done)
        : "r"(barrier)
        : "memory");
  }
}

}  // namespace xbench::gpu

#endif
