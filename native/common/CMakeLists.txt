add_library(
  xbench_common OBJECT
  accelerator_timer.cpp
  case.cpp
  check.cpp
  clock_timer.cpp
  demo.cpp
  device.cpp
  json.cpp
  main.cpp
  options.cpp
  own_data.cpp
  rotation.cpp
  tensor_file.cpp
  timer.cpp
  words.cpp)
# None of this is hot, and it is most of the source that a user waits for.
target_compile_options(xbench_common PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(xbench_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
