#include "common/words.h"

#include <stdexcept>
#include <string_view>

namespace xbench {

std::vector<std::string> split_words(const std::string& line) {
  const auto among = [](char c, std::string_view set) { return set.find(c) != set.npos; };
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (c == 0) throw std::runtime_error("the line holds a NUL byte: send flags as text");
    if (!quote && among(c, " \t\r")) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (quote ? c == quote : among(c, "'\"")) {
      quote = quote ? 0 : c;
    } else if (c == '\\' && quote != '\'') {
      if (++at == line.size()) throw std::runtime_error("the line ends in a backslash: quote it");
      if (quote && !among(line[at], "\"\\$`")) words.back() += c;
      words.back() += line[at];
    } else {
      words.back() += c;
    }
  }
  if (quote) throw std::runtime_error(std::string("the line has no closing ") + quote);
  return words;
}

}  // namespace xbench
