#pragma once

#include <string>
#include <vector>

namespace xbench {

// One JSON object on one line. The output is valid JSON even for invalid UTF-8, NaN and infinity.
class Json {
 public:
  Json& text(const std::string& key, const std::string& value);
  Json& texts(const std::string& key, const std::vector<std::string>& values);
  Json& number(const std::string& key, double value);
  Json& numbers(const std::string& key, const std::vector<double>& values);
  Json& boolean(const std::string& key, bool value) { return add(key, value ? "true" : "false"); }
  Json& null(const std::string& key) { return add(key, "null"); }
  Json& object(const std::string& key, const Json& value) { return add(key, value.line()); }

  std::string line() const { return "{" + fields_ + "}"; }

 private:
  Json& add(const std::string& key, const std::string& encoded);

  std::string fields_;
};

}  // namespace xbench
