// Working memory that a thread keeps from launch to launch, so that no launch pays for page faults.
#pragma once

#include <cstdint>

namespace xbench::cpu {

enum class Scratch {
  kOwn,     // used by this thread alone
  kShared,  // lent by a launch's caller to all of its threads
};

// Aligned to 64 bytes, with room for a vector past the end. Null if memory is short.
float* scratch(Scratch kind, int64_t floats);

}  // namespace xbench::cpu
