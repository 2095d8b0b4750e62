# A precompiled header serves only targets with the same flags, so they are set for the whole tree.
add_compile_options(-fPIC -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  $<$<BOOL:${TOKENGRAFT_WERROR}>:-Werror>
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
set(standard_headers <algorithm> <array> <filesystem> <fstream> <functional> <map> <memory> <optional> <set> <span>
  <sstream> <string> <unordered_map> <vector> <nlohmann/json.hpp>)

add_library(tokengraft_text_pch OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(tokengraft_text_pch PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
target_precompile_headers(tokengraft_text_pch PRIVATE ${standard_headers})

add_library(tokengraft_torch_pch OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(tokengraft_torch_pch PRIVATE nlohmann_json::nlohmann_json Threads::Threads tokengraft::torch
  OpenMP::OpenMP_CXX)
target_precompile_headers(tokengraft_torch_pch PRIVATE ${standard_headers} <ATen/ATen.h> <ATen/Parallel.h>
  <torch/csrc/autograd/custom_function.h> <torch/nn/module.h> <torch/nn/modules/embedding.h> <torch/nn/modules/linear.h>)

# The library tokengraft::NAME, from the current folder's include/ and src/.
function(tokengraft_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/core/src/(text|config)/")
  add_library(tokengraft_${name} STATIC ${sources})
  add_library(tokengraft::${name} ALIAS tokengraft_${name})
  target_include_directories(tokengraft_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
  target_precompile_headers(tokengraft_${name} REUSE_FROM tokengraft_torch_pch)
endfunction()

# One program for each source file of FOLDER.
function(tokengraft_programs folder prefix)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${prefix}${name} ${source})
    target_link_libraries(${prefix}${name} PRIVATE tokengraft::tokengraft)
    target_precompile_headers(${prefix}${name} REUSE_FROM tokengraft_torch_pch)
  endforeach()
endfunction()
