// A main() for a kernel that pyasc has emitted: program CORES ARGUMENT...
//
// A pointer's argument is a file, which is copied to the model's global memory and back.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "acl/acl.h"
#include "kernel_operator.h"

struct Tensor {
  FILE* file;
  void* memory;
  size_t bytes;
};

template <typename T>
T argument(char**& args, std::vector<Tensor>& tensors) {
  const char* text = *args++;
  if constexpr (std::is_pointer_v<T>) {
    Tensor tensor{std::fopen(text, "r+b"), nullptr, 0};
    std::fseek(tensor.file, 0, SEEK_END);
    tensor.bytes = std::ftell(tensor.file);
    std::rewind(tensor.file);
    aclrtMalloc(&tensor.memory, tensor.bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    if (std::fread(tensor.memory, 1, tensor.bytes, tensor.file) != tensor.bytes) std::abort();
    tensors.push_back(tensor);
    return static_cast<T>(tensor.memory);
  } else {
    return static_cast<T>(std::atof(text));
  }
}

template <typename... Parameters>
int run_kernel(void (*kernel)(Parameters...), int argc, char** argv) {
  if (argc != 2 + sizeof...(Parameters)) std::abort();
  aclrtStream stream = nullptr;
  aclInit(nullptr);
  aclrtSetDevice(0);
  aclrtCreateStream(&stream);
  std::vector<Tensor> tensors;
  char** next = argv + 2;
  const std::tuple<Parameters...> arguments{argument<Parameters>(next, tensors)...};
  model::launch(std::atoi(argv[1]), stream, [&] { std::apply(kernel, arguments); });
  const bool failed = aclrtGetLastError(ACL_RT_THREAD_LEVEL) || aclrtSynchronizeStream(stream);
  if (failed) std::puts(aclGetRecentErrMsg());
  for (const Tensor& tensor : tensors) {
    std::rewind(tensor.file);
    std::fwrite(tensor.memory, 1, tensor.bytes, tensor.file);
    std::fclose(tensor.file);
    aclrtFree(tensor.memory);
  }
  return failed;
}
