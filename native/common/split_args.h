#pragma once

#include <string>
#include <vector>

namespace xbench {

// Splits a line as a POSIX shell does, by its quotes and backslashes. Nothing is expanded.
std::vector<std::string> split_args(const std::string& line);

}  // namespace xbench
