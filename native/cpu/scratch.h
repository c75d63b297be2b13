// Working memory that a thread keeps from launch to launch, so that no launch pays for page faults.
#pragma once

#include <cstdint>

namespace xbench::cpu {

enum class Scratch {
  kOwn,      // used by this thread alone
  kShared,   // allocated by the calling thread, and used by all threads of the launch
  kWeights,  // like kShared, for weights in float32
};

// Aligned to 64 bytes, with room for one vector past the end. Null when out of memory.
float* scratch(Scratch kind, int64_t floats);

}  // namespace xbench::cpu
