cmake_minimum_required(VERSION 3.25)
project(tokengraft VERSION 0.1.0 LANGUAGES C CXX)

option(TOKENGRAFT_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TOKENGRAFT_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(io)
add_subdirectory(surgery)
add_subdirectory(train)

add_library(tokengraft INTERFACE)
add_library(tokengraft::tokengraft ALIAS tokengraft)
target_link_libraries(tokengraft INTERFACE tokengraft::train)

add_subdirectory(bindings/cli)

if(TOKENGRAFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  tokengraft_programs(examples example_)
  tokengraft_programs(benchmarks bench_)
endif()
