#include "common/features.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "common/errors.h"

// For kernels that do not define it.
extern "C" __attribute__((weak)) const char* xbench_features() { return ""; }

namespace xbench {

std::vector<std::string> known_features() {
  const char* names = xbench_features();
  std::istringstream words(names ? names : "");
  return {std::istream_iterator<std::string>(words), {}};
}

void require_features(const Case& c, const std::string& vendor) {
  const std::vector<std::string> known = known_features();
  const std::pair<std::string, bool> needs[] = {
      {"backward", c.is_backward()},
      {"fp8", c.quant_dtype != XBENCH_INT8},
      {"quant_static", c.quant == XBENCH_QUANT_STATIC},
      {"quant_group", c.quant == XBENCH_QUANT_GROUP},
      {"weight_offset", c.weight_offset != 0},
      {"weight_dtype", c.float32_weights},
      {"row_stride", c.row_stride != 0},
  };
  for (const auto& [name, needed] : needs) {
    if (needed && !std::count(known.begin(), known.end(), name)) {
      throw Unsupported("the " + vendor + " demo's kernels do not have the feature " + name);
    }
  }
}

}  // namespace xbench
