// Lets a launcher read every field of xbench_args, whichever header its caller was built with.
#pragma once

#include <xbench.h>

#include <cstddef>

namespace xbench {

// A copy in which the fields that the caller lacks are zero.
inline xbench_args complete_args(const xbench_args* given) {
  // Every caller has the fields before op_name, even one that leaves struct_bytes at 0.
  constexpr int32_t kFewestBytes = offsetof(xbench_args, op_name), kAllBytes = sizeof(xbench_args);
  if (given->struct_bytes >= kAllBytes) return *given;
  xbench_args args{};
  __builtin_memcpy(&args, given,
                   given->struct_bytes > kFewestBytes ? given->struct_bytes : kFewestBytes);
  return args;
}

}  // namespace xbench
