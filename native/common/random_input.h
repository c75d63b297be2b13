#pragma once

#include <vector>

#include "common/case.h"

namespace xbench {

// Random data for an input that does not come from a file. For a large operand this is only the
// first part, which the caller repeats.
std::vector<unsigned char> random_input(const Operand& operand, uint64_t seed);

}  // namespace xbench
