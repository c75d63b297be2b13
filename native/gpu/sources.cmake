# xbench_add_gpu_target(<target> <language> <the vendor's own kernel sources>)
#
# Adds a target from the shared sources, which find the vendor's <primitives.h> and <runtime.h> in
# the calling folder.
function(xbench_add_gpu_target target language)
  # The slowest to compile come first, because the build starts them in this order.
  set(kernels norm_bfloat16.cu norm_float16.cu norm_float32.cu norm_backward.cu softmax_rows.cu
              softmax_columns.cu launch.cu)
  set(plans plan_backward.cpp plan_columns.cpp plan_grid.cpp plan_rows.cpp)
  set(device timing_kernels.cu device.cu)
  list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  list(TRANSFORM plans PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  list(TRANSFORM device PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  set_source_files_properties(${kernels} ${device} ${ARGN} PROPERTIES LANGUAGE ${language})
  xbench_add_target(${target} KERNELS ${kernels} ${ARGN} ${plans} DEVICE ${device}
                    LIBRARIES ${CMAKE_DL_LIBS})
  target_include_directories(xbench_${target}_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  string(STRIP "${CMAKE_${language}_FLAGS} ${CMAKE_${language}_FLAGS_${type}}" flags)
  string(REGEX REPLACE "[\\\\\";#]" "" flags "${flags}")
  string(REPLACE ";" " " architectures "${CMAKE_${language}_ARCHITECTURES}")
  set(compiler "${CMAKE_${language}_COMPILER_ID} ${CMAKE_${language}_COMPILER_VERSION}")
  # Written to a header, because nvcc splits a -D value at its commas.
  file(CONFIGURE OUTPUT build_info.h CONTENT [[
#define XBENCH_GPU_COMPILER "@compiler@"
#define XBENCH_GPU_FLAGS "@flags@"
#define XBENCH_GPU_ARCHITECTURES "@architectures@"
]] @ONLY)
  target_include_directories(xbench_${target}_demo PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
