#pragma once

#include <vector>

#include "common/case.h"

namespace xbench {

// The start of an input that the demo makes for itself. A longer operand repeats it.
std::vector<unsigned char> own_data(const Operand& operand, uint64_t seed);

}  // namespace xbench
