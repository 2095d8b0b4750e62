# A precompiled header serves only targets with the same flags, so they are set for the whole tree.
add_compile_options(-fPIC -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  $<$<BOOL:${TOKENGRAFT_WERROR}>:-Werror>
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage;-Wno-stringop-overflow;-Wno-restrict>"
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

# Most of a file's time goes on LibTorch's templates, so each folder compiles as one unit, and they are made once. Names
# in unnamed namespaces must therefore differ within a folder.
function(tokengraft_unite target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_precompile_headers(${target} REUSE_FROM tokengraft_torch_pch)
endfunction()

# For a library that is only headers, and that no public header shows.
function(tokengraft_use_headers target header)
  string(MAKE_C_IDENTIFIER ${header}_FOLDER folder)
  find_path(${folder} ${header} PATH_SUFFIXES eigen3 REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${${folder}})
endfunction()

# Lets TARGET include the private headers of MODULE and of the modules below it. Nothing that links TARGET gets them.
function(tokengraft_use_private_headers target module)
  foreach(name IN ITEMS core io surgery train)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/${name}/private)
    if(name STREQUAL module)
      break()
    endif()
  endforeach()
endfunction()

# The library tokengraft::NAME, from the current folder's include/, private/ and src/.
function(tokengraft_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/core/src/(errors|text|config)/")
  add_library(tokengraft_${name} STATIC ${sources})
  add_library(tokengraft::${name} ALIAS tokengraft_${name})
  target_include_directories(tokengraft_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
  tokengraft_use_private_headers(tokengraft_${name} ${name})
  tokengraft_unite(tokengraft_${name})
endfunction()

# One program for each source file of FOLDER.
function(tokengraft_programs folder prefix)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${prefix}${name} ${source})
    target_link_libraries(${prefix}${name} PRIVATE tokengraft::tokengraft)
    if(folder STREQUAL benchmarks) # The examples see only what a user does.
      tokengraft_use_private_headers(${prefix}${name} train)
    endif()
    target_precompile_headers(${prefix}${name} REUSE_FROM tokengraft_torch_pch)
  endforeach()
endfunction()
