set(CMAKE_INCLUDE_FLAG_ASC -I)
set(CMAKE_INCLUDE_SYSTEM_FLAG_ASC "-isystem ")
set(CMAKE_ASC_COMPILE_OPTIONS_PIC -fPIC)
set(CMAKE_SHARED_LIBRARY_SONAME_ASC_FLAG -Wl,-soname,)
# A chip's name means nothing to this compiler, and the flag is there only to be found.
set(CMAKE_ASC_FLAGS "$ENV{CXXFLAGS} -DFLAGS=--npu-arch=${CMAKE_ASC_ARCHITECTURES}")
# Like CANN 9.0, it has no flags for a release build, and links the architecture's simulator first.
if(CMAKE_ASC_RUN_MODE STREQUAL sim)
  set(CMAKE_ASC_LINK_FLAGS -Wl,-rpath,$ENV{ASCEND_HOME_PATH}/tools/simulator/dav_2201/lib)
endif()

# With the sanitizers, optimising the kernels would more than triple their compile time.
set(CMAKE_ASC_COMPILE_OBJECT
    "<CMAKE_ASC_COMPILER> -std=c++17 -Wall -Wextra -Werror <DEFINES> <INCLUDES> <FLAGS> -O0 -o <OBJECT> -c -x c++ <SOURCE>")
set(link "<LINK_FLAGS> <OBJECTS> -o <TARGET> <LINK_LIBRARIES> $ENV{ASCEND_HOME_PATH}/lib64/libmodel.a")
set(CMAKE_ASC_LINK_EXECUTABLE "<CMAKE_ASC_COMPILER> <FLAGS> <CMAKE_ASC_LINK_FLAGS> ${link}")
set(CMAKE_ASC_CREATE_SHARED_LIBRARY "<CMAKE_ASC_COMPILER> -shared <LANGUAGE_COMPILE_FLAGS> ${link}")
