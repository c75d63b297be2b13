// Every demo's entry point: docs/own-programs.md.
#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "common/demo.h"
#include "common/errors.h"
#include "common/split_args.h"

namespace xbench {
namespace {

// Standard output is reserved for the responses, so whatever a vendor's runtime prints is
// redirected to standard error.
FILE* reserve_standard_output() {
  FILE* responses = fdopen(dup(STDOUT_FILENO), "w");
  if (!responses) return stdout;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return responses;
}

Response failure(const std::exception& error) {
  Json json;
  json.text("error", error.what());
  if (dynamic_cast<const Unsupported*>(&error)) json.boolean("unsupported", true);
  return {json, false};
}

// Returns the exit status.
int print_response(FILE* out, const Response& response) {
  std::fprintf(out, "%s\n", response.json.line().c_str());
  return std::fflush(out) == 0 && response.ok ? 0 : 1;
}

Response respond_to(Demo& demo, const Options& options) {
  return options.describe ? demo.describe(options) : demo.run(options);
}

void serve(Demo& demo, const Options& defaults, FILE* out) {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      const Options options = parse_options(split_args(line), defaults);
      if (options.serve || options.help) {
        throw std::runtime_error("--serve and --help belong on the command line");
      }
      print_response(out, respond_to(demo, options));
    } catch (const std::exception& error) {
      print_response(out, failure(error));
    }
  }
}

}  // namespace
}  // namespace xbench

int main(int argc, char** argv) {
  FILE* out = xbench::reserve_standard_output();
  xbench::Demo demo;
  try {
    const xbench::Options options = xbench::parse_options({argv + 1, argv + argc});
    if (options.help) {
      std::fputs(xbench::kUsage, out);
    } else if (options.serve) {
      xbench::serve(demo, options, out);
    } else {
      return xbench::print_response(out, xbench::respond_to(demo, options));
    }
    return 0;
  } catch (const std::exception& error) {
    return xbench::print_response(out, xbench::failure(error));
  }
}
