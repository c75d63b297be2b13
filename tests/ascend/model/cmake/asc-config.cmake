# Stands in for CANN's package: its language ASC is the host's C++ compiler and the host model.
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
# As the real package does.
set(CMAKE_CXX_FLAGS_RELEASE "")
