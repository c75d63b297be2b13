#include "cpu/machine.h"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <vector>

namespace xbench::cpu {
namespace {

// The rest of a file's first line that starts with `key`. Empty if there is none.
std::string read_field(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(key, 0) != 0) continue;
    return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
  }
  return "";
}

size_t read_number(const std::string& path, const std::string& key = "") {
  return std::strtoull(read_field(path, key).c_str(), nullptr, 10);
}

std::vector<int> cpu_numbers() {
  std::vector<int> cpus;
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
    }
    return cpus;
  }
#endif
  for (int cpu = 0; cpu < std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)); ++cpu) cpus.push_back(cpu);
  return cpus;
}

size_t find_cache_bytes() {
  std::map<std::string, size_t> caches;  // by the CPUs that share one
  for (const int cpu : cpu_numbers()) {
    const std::string prefix = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cache/index";
    // Levels are listed from the innermost.
    for (int index = 7; index >= 0; --index) {
      const std::string folder = prefix + std::to_string(index);
      const size_t kib = read_number(folder + "/size");
      if (kib == 0) continue;
      caches[read_field(folder + "/shared_cpu_list")] = kib << 10;
      break;
    }
  }
  size_t total = 0;
  for (const auto& cache : caches) total += cache.second;
  // If the system reports no caches, assume a size that few CPUs exceed.
  return total ? total : size_t{64} << 20;
}

}  // namespace

std::string processor_name() {
  const std::string model = read_field("/proc/cpuinfo", "model name");
  utsname system{};
  uname(&system);
  return model.empty() ? std::string(system.machine) + " CPU" : model;
}

int usable_cpus() { return static_cast<int>(cpu_numbers().size()); }

size_t last_level_cache_bytes() {
  static const size_t bytes = find_cache_bytes();
  return bytes;
}

size_t available_memory_bytes() {
  size_t bytes = read_number("/proc/meminfo", "MemAvailable") << 10;
  if (bytes == 0) bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (const size_t limit = read_number("/sys/fs/cgroup/memory.max")) {
    const char* statistics = "/sys/fs/cgroup/memory.stat";
    const size_t held = read_number(statistics, "anon ") + read_number(statistics, "shmem ");
    bytes = std::min(bytes, limit - std::min(limit, held));
  }
  return bytes;
}

}  // namespace xbench::cpu
