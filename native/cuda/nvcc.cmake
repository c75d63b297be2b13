# Sets up nvcc for the calling folder.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Clusters need code for sm_90, and later cards compile its PTX.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
# The launcher then loads beside a PyTorch that has any other version of the runtime.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-Xfatbin=-compress-all>")
