// Messages between the blocks of a thread-block cluster, from sm_90 on. A message is an
// asynchronous store that the receiver's mbarrier counts. A cluster-wide barrier would be slower,
// because it also waits for every earlier store to global memory.
#pragma once

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 900
#include "gpu/no_clusters.h"
#else

#include "gpu/platform.h"

namespace xbench::gpu {

constexpr bool kHasClusters = true;

// It is in shared memory, and counts the messages of one exchange at a time.
struct Mbarrier {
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

__device__ __forceinline__ void cluster_expect(Mbarrier* mbarrier, unsigned messages) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(mbarrier)), "r"(messages * kSlotBytes)
               : "memory");
}

// Every thread calls this once, before the first message. Each mbarrier will expect `messages`
// messages.
__device__ __forceinline__ void cluster_init(Mbarrier* mbarriers, int count, unsigned messages) {
  const bool first = threadIdx.x == 0 && threadIdx.y == 0;
  for (int i = 0; first && i < count; ++i) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(shared_address(mbarriers + i)));
  }
  // That compiles to an instruction of the whole warp, which racecheck credits to any lane.
  __syncwarp();
  if (first) {
    for (int i = 0; i < count; ++i) cluster_expect(mbarriers + i, messages);
    asm volatile("fence.mbarrier_init.release.cluster;");
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
               :
               :
               : "memory");
}

// Writes the message to the address `slot` in the shared memory of block `rank`.
template <class Message>
__device__ __forceinline__ void cluster_send(Message* slot, Mbarrier* mbarrier, unsigned rank,
                                             bool valid, const Message& message) {
  static_assert(sizeof(Message) == kSlotBytes);
  uint64_t bits;
  memcpy(&bits, &message, kSlotBytes);
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0;"
      "@p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];}"
      :
      : "r"(address_in_block(slot, rank)), "l"(bits), "r"(address_in_block(mbarrier, rank)),
        "r"(int{valid})
      : "memory");
}

// Waits for all the messages. Every block receives from every other block, so none can exit while a
// message to it is still in flight. `exchange` counts the earlier uses of this mbarrier.
__device__ __forceinline__ void cluster_receive(Mbarrier* mbarrier, unsigned exchange = 0) {
  const uint32_t barrier = shared_address(mbarrier);
  for (uint32_t done = 0; !done;) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, "
        "p;}"
        : "=r"(done)
        : "r"(barrier), "r"(exchange % 2)
        : "memory");
  }
}

// The same, and then the mbarrier expects `messages` more. None of those may be sent before every
// warp has returned from here, which an exchange through another mbarrier ensures.
__device__ __forceinline__ void cluster_receive_again(Mbarrier* mbarrier, unsigned exchange,
                                                      unsigned messages) {
  cluster_receive(mbarrier, exchange);
  if (threadIdx.x == 0 && threadIdx.y == 0) cluster_expect(mbarrier, messages);
}

}  // namespace xbench::gpu

#endif
