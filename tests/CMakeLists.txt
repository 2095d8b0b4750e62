find_package(Catch2 3 REQUIRED)

# One executable, run once: starting LibTorch costs more than most cases do.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(docs/|emulated_gpu/|released/|tools/|fuzz/libfuzzer_hooks)")
add_executable(tokengraft_tests ${sources} ../bindings/cli/memory_reuse.cpp)
target_include_directories(tokengraft_tests PRIVATE .)
target_link_libraries(tokengraft_tests PRIVATE tokengraft::tokengraft Catch2::Catch2WithMain)
tokengraft_use_private_headers(tokengraft_tests train)
tokengraft_unite(tokengraft_tests)
target_compile_definitions(tokengraft_tests PRIVATE TOKENGRAFT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_test(NAME catch2 COMMAND tokengraft_tests)

# With the emulator in place of the driver. It has all else of ops/gpu/ too, so that the library's copy is not linked.
file(GLOB sources CONFIGURE_DEPENDS emulated_gpu/*.cpp ../core/src/ops/gpu/*.cpp)
list(FILTER sources EXCLUDE REGEX "/gpu_module.cpp$")
add_executable(tokengraft_emulated_gpu_tests ${sources})
target_include_directories(tokengraft_emulated_gpu_tests PRIVATE ../core/src)
tokengraft_use_private_headers(tokengraft_emulated_gpu_tests core)
target_link_libraries(tokengraft_emulated_gpu_tests PRIVATE tokengraft::core Catch2::Catch2WithMain)
target_precompile_headers(tokengraft_emulated_gpu_tests REUSE_FROM tokengraft_torch_pch)
add_test(NAME emulated_gpu COMMAND tokengraft_emulated_gpu_tests)

tokengraft_programs(released/examples released_)
include(docs/Snippets.cmake)
tokengraft_snippets(docs docs_ ${PROJECT_SOURCE_DIR}/docs)
tokengraft_snippets(released/snippets released_ ${CMAKE_CURRENT_SOURCE_DIR}/released/pages)

add_executable(tokengraft_forking tools/forking_main.cpp ../bindings/cli/main.cpp)
target_link_libraries(tokengraft_forking PRIVATE tokengraft_commands)
target_link_options(tokengraft_forking PRIVATE LINKER:--wrap=main)
add_dependencies(tokengraft_cli tokengraft_forking) # So that the two never differ.

add_library(fault_shim MODULE tools/fault_shim.cpp)
target_link_libraries(fault_shim PRIVATE ${CMAKE_DL_LIBS})

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(fuzz)
endif()
