#include "common/split_args.h"

#include <stdexcept>
#include <string_view>

namespace xbench {

std::vector<std::string> split_args(const std::string& line) {
  const auto among = [](char c, std::string_view set) { return set.find(c) != set.npos; };
  std::vector<std::string> args;
  bool in_arg = false;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (c == 0) throw std::runtime_error("the line contains a NUL byte: send flags as text");
    if (!quote && among(c, " \t\r")) {
      in_arg = false;
      continue;
    }
    if (!in_arg) args.emplace_back();
    in_arg = true;
    if (quote ? c == quote : among(c, "'\"")) {
      quote = quote ? 0 : c;
    } else if (c == '\\' && quote != '\'') {
      if (++at == line.size()) throw std::runtime_error("the line ends in a backslash: quote it");
      if (quote && !among(line[at], "\"\\$`")) args.back() += c;
      args.back() += line[at];
    } else {
      args.back() += c;
    }
  }
  if (quote) throw std::runtime_error(std::string("the line has no closing ") + quote);
  return args;
}

}  // namespace xbench
