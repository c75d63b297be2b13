// The flags of the demo contract: docs/own-programs.md.
#pragma once

#include <string>
#include <vector>

#include "common/case.h"

namespace xbench {

struct Options {
  Case c;
  int device = 0;
  int warmup = 5, iters = 20;
  std::string inputs, outputs;
  bool profile = false, describe = false, serve = false, help = false;
};

extern const char kUsage[];
extern const std::vector<std::string> kDtypeNames;  // in xbench_dtype's order

// `defaults` holds the --device, --threads and --seed that were given together with --serve.
Options parse_options(const std::vector<std::string>& args, const Options& defaults = {});

}  // namespace xbench
