// Checks that a kernel waits for the one before it, which in a model makes its inputs.
#pragma once

#include <string>

#include "common/rotation.h"

namespace xbench {

// Returns the fault, or an empty string. Overwrites the outputs in the first slot.
std::string early_access_fault(Device& device, Rotation& rotation);

}  // namespace xbench
