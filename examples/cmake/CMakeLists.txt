# Programs in four languages that take a prebuilt archive of relocatable device code.
cmake_minimum_required(VERSION 3.18)
project(example C CXX)

option(WITH_FORTRAN "Also build a Fortran program" OFF)
option(WITH_CUDA "Also build programs with CMake's CUDA language" OFF)
option(WITH_LINK_RULE "Link C++ programs by a rule that names CMAKE_LINKER" OFF)

get_filename_component(common ../common ABSOLUTE)
add_library(vendor INTERFACE)
target_link_libraries(vendor INTERFACE ${common}/libvendor.a ${common}/libcudart_static.a stdc++ dl rt pthread)

if(WITH_LINK_RULE)
  set(CMAKE_CXX_LINK_EXECUTABLE "<CMAKE_LINKER> <FLAGS> <LINK_FLAGS> <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
endif()

add_executable(app ${common}/main.c)
target_link_libraries(app vendor)

add_executable(app-cxx ${common}/main.cpp)
target_link_libraries(app-cxx vendor)

if(WITH_FORTRAN)
  enable_language(Fortran)
  add_executable(app-fortran ${common}/main.f90)
  target_link_libraries(app-fortran vendor)
endif()

if(WITH_CUDA)
  enable_language(CUDA)
  add_executable(app-cuda main.cu)
  target_link_libraries(app-cuda vendor)

  # CMake does this one's device link itself, so it needs no mending.
  add_executable(app-separable main.cu ${common}/answer.cu ${common}/twice.cu)
  set_target_properties(app-separable PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
endif()
