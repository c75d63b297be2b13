set(isas portable)
# Asking the compiler, rather than CMAKE_SYSTEM_PROCESSOR, is also right when cross-compiling.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" XBENCH_X86_64)
if(XBENCH_X86_64)
  list(APPEND isas avx2 avx512)
endif()
set(avx2_flags -mavx2 -mf16c -mfma)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl)

foreach(isa IN LISTS isas)
  add_library(xbench_cpu_${isa} OBJECT kernels.cpp)
  target_compile_definitions(xbench_cpu_${isa} PRIVATE XBENCH_ISA=${isa})
  # The loops are already vectorised by hand, so -O3 would only add build time. The source asks for
  # every FMA explicitly, so contraction is off.
  target_compile_options(xbench_cpu_${isa} PRIVATE ${${isa}_flags} $<$<CONFIG:Release>:-O2>
                                                   -ffp-contract=off -fno-math-errno)
  list(APPEND objects $<TARGET_OBJECTS:xbench_cpu_${isa}>)
endforeach()

xbench_add_target(cpu KERNELS launch.cpp machine.cpp pool.cpp scratch.cpp DEVICE device.cpp
                  LIBRARIES Threads::Threads ${objects})
foreach(isa IN LISTS isas)
  add_dependencies(xbench_cpu_kernels xbench_cpu_${isa})
endforeach()
if(NOT APPLE)
  # The pool's threads keep running after a dlclose, so the library must stay loaded.
  target_link_options(xbench_cpu PRIVATE LINKER:-z,nodelete)
endif()
