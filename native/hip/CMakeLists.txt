include(../gpu/sources.cmake)

set(XBENCH_HIP_PLATFORM "$ENV{HIP_PLATFORM}" CACHE STRING "amd, or nvidia to compile HIP with nvcc")
if(XBENCH_HIP_PLATFORM STREQUAL "nvidia")
  find_path(XBENCH_HIP_INCLUDE hip/hip_runtime.h REQUIRED
            HINTS $ENV{HIP_PATH}/include $ENV{ROCM_PATH}/include PATHS /opt/rocm/include)
  include(../cuda/nvcc.cmake)
  string(APPEND CMAKE_CUDA_FLAGS " $ENV{HIPFLAGS}")
  xbench_add_gpu_target(hip CUDA platform.cu)
  target_compile_definitions(xbench_hip_kernels PUBLIC __HIP_PLATFORM_NVIDIA__)
  target_include_directories(xbench_hip_kernels SYSTEM PUBLIC ${XBENCH_HIP_INCLUDE})
  return()
endif()

enable_language(HIP)
# Without this check CMake would continue silently, and compile without optimisation.
if(NOT CMAKE_HIP_COMPILER_ID)
  message(FATAL_ERROR "${CMAKE_HIP_COMPILER} cannot link a HIP program: check ROCM_PATH and HIPFLAGS.")
endif()
set(CMAKE_HIP_STANDARD 17)
set(CMAKE_HIP_STANDARD_REQUIRED ON)
add_compile_options("$<$<COMPILE_LANGUAGE:HIP>:-Wall;-Wextra>")
xbench_add_gpu_target(hip HIP platform.cu)
