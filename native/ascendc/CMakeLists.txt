# The Ascend demo, built with CANN 9's CMake language ASC: docs/backends.md.
set(SOC_VERSION Ascend910B4 CACHE STRING "The Ascend chip")
set(CMAKE_ASC_RUN_MODE npu CACHE STRING "npu for the device, or sim for CANN's simulator")
if(NOT SOC_VERSION MATCHES "^Ascend910(B[1-4]|_93)")
  message(FATAL_ERROR "The kernels are for Ascend910B1 to B4 and Ascend910_93xx, not ${SOC_VERSION}.")
endif()
if(NOT CMAKE_ASC_RUN_MODE MATCHES "^(npu|sim)$")
  message(FATAL_ERROR "CMAKE_ASC_RUN_MODE is npu or sim, not '${CMAKE_ASC_RUN_MODE}'.")
endif()

set(cann $ENV{ASCEND_HOME_PATH})
set(CMAKE_ASC_ARCHITECTURES dav-2201)
find_package(ASC QUIET HINTS ${cann}/compiler/tikcpp/ascendc_kernel_cmake ${cann}/lib64/cmake)
if(NOT ASC_FOUND)
  message(FATAL_ERROR "ASCEND_HOME_PATH ('${cann}') has no CMake package ASC. "
                      "Install CANN 9 or later, and source its set_env.sh.")
endif()
# CANN's package hides the cache's flags behind empty variables, which would leave the host code
# unoptimised.
unset(CMAKE_CXX_FLAGS_DEBUG)
unset(CMAKE_CXX_FLAGS_RELEASE)
enable_language(ASC)
# CANN 9.0 has no flags for a release build.
if(NOT CMAKE_ASC_FLAGS_RELEASE)
  set(CMAKE_ASC_FLAGS_RELEASE "-O3 -DNDEBUG")
endif()
# CANN does not tell CMake how its driver passes a flag to the linker.
set(CMAKE_ASC_LINKER_WRAPPER_FLAG "-Wl,")
set(CMAKE_ASC_LINKER_WRAPPER_FLAG_SEP ",")

xbench_add_target(ascendc KERNELS kernels.asc tiling.cpp DEVICE device.cpp timing_kernels.asc)
# Only CANN's driver links the kernels' binaries and the runtime that registers them.
set_target_properties(xbench_ascendc xbench_ascendc_demo PROPERTIES LINKER_LANGUAGE ASC)
target_include_directories(xbench_ascendc_kernels SYSTEM PUBLIC ${cann}/include)
# Early releases of CANN 9 do not derive the flag from CMAKE_ASC_ARCHITECTURES.
if(NOT CMAKE_ASC_FLAGS MATCHES "--npu-arch")
  string(APPEND CMAKE_ASC_FLAGS " --npu-arch=${CMAKE_ASC_ARCHITECTURES}")
endif()

set(simulated false)
if(CMAKE_ASC_RUN_MODE STREQUAL sim)
  set(simulated true)
  # CANN links one simulator for the whole architecture, so the chip's own simulator must come first
  # in the library path.
  set(simulator ${cann}/tools/simulator/${SOC_VERSION}/lib)
  if(NOT IS_DIRECTORY ${simulator})
    message(FATAL_ERROR "CANN has no simulator of ${SOC_VERSION} in ${simulator}: change --arch.")
  endif()
  target_link_options(xbench_ascendc_kernels PUBLIC -L${simulator} -Wl,-rpath,${simulator})
  # CANN 9.0 names its own in this variable, which comes before a target's options.
  string(PREPEND CMAKE_ASC_LINK_FLAGS "-L${simulator} -Wl,-rpath,${simulator} ")
endif()

# MSTX is a header that loads the profiler when there is one.
target_link_libraries(xbench_ascendc_demo PRIVATE ${CMAKE_DL_LIBS})
get_filename_component(compiler ${CMAKE_ASC_COMPILER} NAME)
set_property(
  SOURCE device.cpp APPEND
  PROPERTY COMPILE_DEFINITIONS XBENCH_ASCEND_SIMULATED=${simulated}
           "XBENCH_ASCEND_CHIP=\"${SOC_VERSION}\"" "XBENCH_ASCEND_COMPILER=\"${compiler}\"")
