#pragma once

#include <stdexcept>

namespace xbench {

// A valid request that this demo or device cannot run. The row is `unsupported`, not `failed`.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace xbench
