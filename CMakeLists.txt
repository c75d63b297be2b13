# Builds xbench_<target>_demo and libxbench_<target>.so in the build root: docs/backends.md.
cmake_minimum_required(VERSION 3.25)
project(xbench LANGUAGES CXX)

set(XBENCH_TARGETS "" CACHE STRING "Any of cpu;cuda;hip;ascendc. Empty: all that have a toolchain")
option(XBENCH_WERROR "Treat warnings as errors" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${XBENCH_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()

find_package(Threads REQUIRED)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
# Sources include <xbench.h>, "common/device.h" and so on.
include_directories(native/include native)

add_subdirectory(native/common)

# xbench_add_target(<target> KERNELS <sources> DEVICE <sources> [LIBRARIES <libraries>])
#
# KERNELS define xbench_launch. They are compiled once, as the object library
# xbench_<target>_kernels, and linked into both the launcher (xbench_<target>) and the demo
# (xbench_<target>_demo). DEVICE implements common/device.h, for the demo alone. Whatever is set
# PUBLIC on the kernels reaches all three.
function(xbench_add_target target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "KERNELS;DEVICE;LIBRARIES")
  set(name xbench_${target})
  add_library(${name}_kernels OBJECT ${arg_KERNELS})
  target_link_libraries(${name}_kernels PUBLIC ${arg_LIBRARIES})

  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE ${name}_kernels)
  set_target_properties(${name} PROPERTIES SUFFIX .so)
  if(NOT APPLE)
    # Hidden visibility alone still exports the standard library's templates and a static runtime.
    # Their symbols could then replace PyTorch's own in the same process.
    target_link_options(${name} PRIVATE
                        "LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/common/exports.map")
  endif()

  add_executable(${name}_demo ${arg_DEVICE})
  target_link_libraries(${name}_demo PRIVATE ${name}_kernels xbench_common)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}" flags)
  string(REGEX REPLACE "[\\\\\";#]" "" flags "${flags}")
  target_compile_definitions(
    ${name}_demo PRIVATE "XBENCH_CXX_FLAGS=\"${flags}\""
                         "XBENCH_CXX_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")
endfunction()

set(targets ${XBENCH_TARGETS})
string(REPLACE "," ";" targets "${targets}")
if(NOT targets)
  include(CheckLanguage)
  set(targets cpu)
  foreach(language CUDA HIP)
    string(TOLOWER ${language} target)
    if(EXISTS ${PROJECT_SOURCE_DIR}/native/${target}/CMakeLists.txt)
      check_language(${language})
      if(CMAKE_${language}_COMPILER)
        list(APPEND targets ${target})
      endif()
    endif()
  endforeach()
  if(DEFINED ENV{ASCEND_HOME_PATH} AND EXISTS ${PROJECT_SOURCE_DIR}/native/ascendc/CMakeLists.txt)
    list(APPEND targets ascendc)
  endif()
endif()

message(STATUS "xbench targets: ${targets}")
foreach(target IN LISTS targets)
  if(NOT EXISTS ${PROJECT_SOURCE_DIR}/native/${target}/CMakeLists.txt)
    message(FATAL_ERROR "XBENCH_TARGETS names '${target}', but native/${target} has no CMakeLists.txt.")
  endif()
  add_subdirectory(native/${target})
endforeach()
