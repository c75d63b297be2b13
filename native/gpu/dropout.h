// Dropout's random bits: Philox4x32 with 7 rounds (Salmon et al., 2011), 16 bits per element.
#pragma once

#include "gpu/plan.h"
#include "gpu/row_group.h"

namespace xbench::gpu {

struct DropoutParams {
  uint32_t* counters;  // kDropoutCounters of them, in the workspace
  uint64_t seed;
  uint32_t threshold;  // an element is kept when its 16 bits are at least this
  float gain;
};

// Returns, in lane 0, a number that no earlier launch used for this warp's elements. Each warp
// fetches its own, so no block has to know whether it is the first or the last. The other lanes get
// it from broadcast_rng_offset(). That is a separate step so that nothing waits for the atomic
// until the random bits are needed.
XB_DEVICE uint32_t fetch_rng_offset(const DropoutParams& params) {
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (thread % warp_width() != 0) return 0;
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned warp = (block * blockDim.x * blockDim.y + thread) / warp_width();
  return fetch_and_increment(params.counters + warp % kDropoutCounters);
}

XB_DEVICE uint32_t broadcast_rng_offset(uint32_t fetched_offset) {
  return from_first_lane(fetched_offset);
}

// 1 to keep and 0 to drop, for the N elements from `element` on.
template <int N>
XB_DEVICE void random_keep_mask(const DropoutParams& params, uint32_t rng_offset, int64_t element,
                                uint32_t (&keep)[N]) {
  static_assert(N <= 8);
  uint32_t word[4] = {uint32_t(element), uint32_t(element >> 32), rng_offset, 0};
  uint32_t key[2] = {uint32_t(params.seed), uint32_t(params.seed >> 32)};
  XB_UNROLL
  for (int round = 0; round < 7; ++round) {
    const uint64_t first = uint64_t{0xD2511F53u} * word[0];
    const uint64_t second = uint64_t{0xCD9E8D57u} * word[2];
    word[0] = uint32_t(second >> 32) ^ word[1] ^ key[0];
    word[1] = uint32_t(second);
    word[2] = uint32_t(first >> 32) ^ word[3] ^ key[1];
    word[3] = uint32_t(first);
    key[0] += 0x9E3779B9u;
    key[1] += 0xBB67AE85u;
  }
  XB_UNROLL
  for (int i = 0; i < N; ++i) {
    keep[i] = (word[i % 4] >> (i / 4 * 16) & 0xffffu) >= params.threshold;
  }
}

}  // namespace xbench::gpu
