// One run of a demo, and what it keeps for the next.
#pragma once

#include <memory>

#include "common/json.h"
#include "common/options.h"
#include "common/rotation.h"
#include "common/timer.h"

namespace xbench {

struct Answer {
  Json json;
  bool ok = true;
};

class Demo {
 public:
  Answer describe(const Options& options);
  Answer run(Options options);

 private:
  void open(int index);
  void drop_case();
  Answer measure(const Options& options);

  // Each uses those above it, and so is destroyed before them.
  int device_index_ = 0;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Evictor> evictor_;
  std::unique_ptr<Rotation> rotation_;
  std::unique_ptr<Timer> timer_;
};

}  // namespace xbench
