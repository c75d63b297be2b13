// Philox4x32 with 7 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
#pragma once

#include "cpu/vector/vector.h"

namespace xbench::cpu {
namespace {

class Philox {
 public:
  // How many 16-bit random numbers one run of the rounds gives.
  static constexpr int kBlock = 4 * kLanes;

  Philox(uint64_t seed, uint64_t launch) : launch_(launch) {
    for (uint64_t round = 0; round < kRounds; ++round) {
      keys_[round][0] = Longs{} + (seed + round * 0x9E3779B9);
      keys_[round][1] = Longs{} + ((seed >> 32) + round * 0xBB67AE85);
    }
  }

  // Generates random numbers for `count` elements from `first`, rounded up to a whole block. Every
  // counter is the index of an element of this call, so calls for different elements share no
  // numbers.
  void draw(int64_t first, int64_t count, uint16_t* draws) const {
    Longs lanes{};
    for (int lane = 0; lane < kLanes / 2; ++lane) lanes[lane] = lane;
    // Each 32-bit word is in the low half of a 64-bit lane, which is what the multiply instruction
    // reads.
    for (int64_t at = 0; at < count; at += kBlock) {
      Longs a = lanes + static_cast<uint64_t>(first + at), b = a >> 32;
      Longs c = Longs{} + launch_, d = c >> 32;
#pragma GCC unroll 7
      for (int round = 0; round < kRounds; ++round) {
        const Longs left = multiply_low(a, Longs{} + 0xD2511F53);
        const Longs right = multiply_low(c, Longs{} + 0xCD9E8D57);
        a = right >> 32 ^ (b ^ keys_[round][0]);
        c = left >> 32 ^ (d ^ keys_[round][1]);
        b = right;
        d = left;
      }
      put(draws + at, (a & 0xFFFFFFFF) | b << 32);
      put(draws + at + kBlock / 2, (c & 0xFFFFFFFF) | d << 32);
    }
  }

 private:
  static constexpr int kRounds = 7;

  static XBENCH_INLINE void put(uint16_t* to, Longs words) {
    __builtin_memcpy(to, &words, sizeof words);
  }

  Longs keys_[kRounds][2];
  uint64_t launch_;
};

}  // namespace
}  // namespace xbench::cpu
