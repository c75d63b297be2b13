add_library(
  xbench_common OBJECT
  accelerator_timer.cpp
  case.cpp
  check.cpp
  clock_timer.cpp
  demo.cpp
  device.cpp
  features.cpp
  json.cpp
  late_producer.cpp
  main.cpp
  options.cpp
  random_input.cpp
  rotation.cpp
  split_args.cpp
  tensor_file.cpp
  timer.cpp)
# This code is not performance-critical, and it is most of the source, so -O1 shortens a user's
# build.
target_compile_options(xbench_common PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(xbench_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
