#include "common/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace xbench {
namespace {

[[noreturn]] void fail_on(const std::string& action, const std::string& path, int error) {
  throw std::runtime_error("cannot " + action + " " + path + ": " + std::strerror(error));
}

class TensorFile {
 public:
  TensorFile(const std::string& folder, const Operand& operand, int flags)
      : path(folder + "/" + operand.name + ".bin"),
        // Without O_NONBLOCK, opening a named pipe would block forever.
        descriptor(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (descriptor < 0) fail_on("open", path, errno);
  }
  TensorFile(const TensorFile&) = delete;
  ~TensorFile() { close(descriptor); }

  size_t size() const {
    struct stat status;
    if (fstat(descriptor, &status) != 0) fail_on("read", path, errno);
    if (!S_ISREG(status.st_mode)) throw std::runtime_error(path + " is not a plain file");
    return status.st_size;
  }

  Mapping map(size_t bytes, int protection) const {
    if (bytes == 0) return nullptr;
    int flags = MAP_SHARED;
#ifdef MAP_POPULATE
    flags |= MAP_POPULATE;
#endif
    void* memory = mmap(nullptr, bytes, protection, flags, descriptor, 0);
    if (memory == MAP_FAILED) fail_on("map", path, errno);
    return Mapping(memory, [bytes](void* start) { munmap(start, bytes); });
  }

  const std::string path;
  const int descriptor;
};

}  // namespace

Mapping map_input(const std::string& folder, const Operand& operand) {
  const TensorFile file(folder, operand, O_RDONLY);
  if (file.size() != operand.bytes()) {
    throw std::runtime_error(file.path + " has " + std::to_string(file.size()) +
                             " bytes, but the case needs " + std::to_string(operand.bytes()) +
                             ": check the shape and --dtype");
  }
  return file.map(operand.bytes(), PROT_READ);
}

void prepare_output_folder(const std::string& folder) {
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail_on("make", folder, errno);
  if (access((folder + "/.").c_str(), W_OK | X_OK) != 0) fail_on("write in", folder, errno);
}

Mapping map_output(const std::string& folder, const Operand& operand) {
  const TensorFile file(folder, operand, O_RDWR | O_CREAT);
  const auto bytes = static_cast<off_t>(operand.bytes());
  if (file.size() != operand.bytes() && ftruncate(file.descriptor, bytes) != 0) {
    fail_on("resize", file.path, errno);
  }
#ifdef __linux__
  // Allocating the space now reports a full disk as an error. A write through the mapping would
  // raise SIGBUS instead.
  const int error = bytes ? posix_fallocate(file.descriptor, 0, bytes) : 0;
  if (error != 0) fail_on("write", file.path, error);
#endif
  return file.map(operand.bytes(), PROT_READ | PROT_WRITE);
}

}  // namespace xbench
