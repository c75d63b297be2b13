# Sets up nvcc for the calling folder.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Clusters need code for sm_90. Later GPUs compile its PTX.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
# With a static runtime, the launcher can be loaded beside a PyTorch that uses any other CUDA
# version.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-Xfatbin=-compress-all>")
