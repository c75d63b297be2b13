// Every demo's entry point: docs/demos.md.
#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "common/demo.h"
#include "common/errors.h"
#include "common/words.h"

namespace xbench {
namespace {

// Standard output is kept for the answers. What a vendor's runtime prints goes to standard error.
FILE* take_standard_output() {
  FILE* answers = fdopen(dup(STDOUT_FILENO), "w");
  if (!answers) return stdout;
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return answers;
}

Answer failure(const std::exception& error) {
  Json json;
  json.text("error", error.what());
  if (dynamic_cast<const Unsupported*>(&error)) json.boolean("unsupported", true);
  return {json, false};
}

// Returns the exit status.
int print_answer(FILE* out, const Answer& answer) {
  std::fprintf(out, "%s\n", answer.json.line().c_str());
  return std::fflush(out) == 0 && answer.ok ? 0 : 1;
}

Answer answer_to(Demo& demo, const Options& options) {
  return options.describe ? demo.describe(options) : demo.run(options);
}

void serve(Demo& demo, const Options& defaults, FILE* out) {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      const Options options = parse_options(split_words(line), defaults);
      if (options.serve || options.help) {
        throw std::runtime_error("--serve and --help belong on the command line");
      }
      print_answer(out, answer_to(demo, options));
    } catch (const std::exception& error) {
      print_answer(out, failure(error));
    }
  }
}

}  // namespace
}  // namespace xbench

int main(int argc, char** argv) {
  FILE* out = xbench::take_standard_output();
  xbench::Demo demo;
  try {
    const xbench::Options options = xbench::parse_options({argv + 1, argv + argc});
    if (options.help) {
      std::fputs(xbench::kUsage, out);
    } else if (options.serve) {
      xbench::serve(demo, options, out);
    } else {
      return xbench::print_answer(out, xbench::answer_to(demo, options));
    }
    return 0;
  } catch (const std::exception& error) {
    return xbench::print_answer(out, xbench::failure(error));
  }
}
