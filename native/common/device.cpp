#include "common/device.h"

#include <algorithm>

namespace xbench {

bool Device::equal(const void* a, const void* b, size_t bytes) {
  constexpr size_t kPieceBytes = size_t{16} << 20;
  std::vector<char> left, right;
  for (size_t at = 0; at < bytes; at += kPieceBytes) {
    left.resize(std::min(kPieceBytes, bytes - at));
    right.resize(left.size());
    download(left.data(), static_cast<const char*>(a) + at, left.size());
    download(right.data(), static_cast<const char*>(b) + at, right.size());
    if (left != right) return false;
  }
  return true;
}

}  // namespace xbench
