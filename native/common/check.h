// The faults that a demo can detect without a reference result.
#pragma once

#include <string>

#include "common/rotation.h"
#include "common/timer.h"

namespace xbench {

// Poisons the outputs, runs the timed batch, and returns the first fault, or an empty string.
// Only guard bands and the start of each dropout mask leave the device.
std::string run_and_check(Device& device, Rotation& rotation, Timer& timer);

}  // namespace xbench
