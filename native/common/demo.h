// Runs one request of a demo, and keeps the device and the case for the next request.
#pragma once

#include <memory>

#include "common/json.h"
#include "common/options.h"
#include "common/rotation.h"
#include "common/timer.h"

namespace xbench {

struct Response {
  Json json;
  bool ok = true;
};

class Demo {
 public:
  Response describe(const Options& options);
  Response run(Options options);

 private:
  void open(int index);
  void drop_case();
  Response measure(const Options& options);

  // Each member uses the ones above it, so it must be destroyed before them.
  int device_index_ = 0;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Evictor> evictor_;
  std::unique_ptr<Rotation> rotation_;
  std::unique_ptr<Timer> timer_;
};

}  // namespace xbench
