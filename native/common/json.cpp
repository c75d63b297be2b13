#include "common/json.h"

#include <cmath>
#include <cstdio>

namespace xbench {
namespace {

// The length of the well-formed UTF-8 sequence at `at`, or 0.
size_t sequence_length(const std::string& text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (at + length > text.size()) return 0;
  unsigned code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[at + i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[at + i] & 0x3F);
  }
  const bool overlong = code < (length == 2 ? 0x80u : length == 3 ? 0x800u : 0x10000u);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : length;
}

std::string encode(const std::string& text) {
  std::string out = "\"";
  for (size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const size_t length = sequence_length(text, at);
    if (length == 0 || byte < 0x20) {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", length == 0 ? 0xFFFD : byte);
      out += escape;
      ++at;
      continue;
    }
    if (byte == '"' || byte == '\\') out += '\\';
    out.append(text, at, length);
    at += length;
  }
  return out + '"';
}

std::string encode(double value) {
  if (!std::isfinite(value)) return "null";
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.9g", value);
  return digits;
}

template <class T>
std::string encode_list(const std::vector<T>& values) {
  std::string out;
  for (const T& value : values) out += (out.empty() ? "" : ", ") + encode(value);
  return "[" + out + "]";
}

}  // namespace

Json& Json::text(const std::string& key, const std::string& value) {
  return add(key, encode(value));
}

Json& Json::texts(const std::string& key, const std::vector<std::string>& values) {
  return add(key, encode_list(values));
}

Json& Json::number(const std::string& key, double value) { return add(key, encode(value)); }

Json& Json::numbers(const std::string& key, const std::vector<double>& values) {
  return add(key, encode_list(values));
}

Json& Json::add(const std::string& key, const std::string& encoded) {
  fields_ += (fields_.empty() ? "" : ", ") + encode(key) + ": " + encoded;
  return *this;
}

}  // namespace xbench
