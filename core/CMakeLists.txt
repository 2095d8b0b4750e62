# Errors, JSON, the tokenizer, chat templates and model configs: a library of their own, which cannot see LibTorch.
file(GLOB_RECURSE text_sources CONFIGURE_DEPENDS src/errors/*.cpp src/text/*.cpp src/config/*.cpp)
add_library(tokengraft_text STATIC ${text_sources})
add_library(tokengraft::text ALIAS tokengraft_text)
target_include_directories(tokengraft_text PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
tokengraft_use_private_headers(tokengraft_text core)
target_compile_features(tokengraft_text PUBLIC cxx_std_20)
target_link_libraries(tokengraft_text
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE tokengraft::pcre2 tokengraft::utf8proc)
target_precompile_headers(tokengraft_text REUSE_FROM tokengraft_text_pch)

tokengraft_module(core)
target_link_libraries(tokengraft_core
  PUBLIC tokengraft::text tokengraft::torch OpenMP::OpenMP_CXX
  PRIVATE ${CMAKE_DL_LIBS})

# The GPU's kernels are compiled at run time, so the library holds their text.
file(READ src/ops/gpu/kernels.cu gpu_kernels)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/ops/gpu/kernels.cu)
file(CONFIGURE OUTPUT embedded/kernels.cu.inc CONTENT "R\"cuda(@gpu_kernels@)cuda\"" @ONLY)
target_include_directories(tokengraft_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
