include(nvcc.cmake)
include(../gpu/sources.cmake)
xbench_add_gpu_target(cuda CUDA platform.cu)
