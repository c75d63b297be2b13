// The newer forms of an op, which a kernel gets only if its xbench_features names them.
#pragma once

#include <string>
#include <vector>

#include "common/case.h"

namespace xbench {

// Those of the kernels that this demo is linked with.
std::vector<std::string> known_features();

// Throws Unsupported if the case needs any other.
void require_features(const Case& c, const std::string& vendor);

}  // namespace xbench
