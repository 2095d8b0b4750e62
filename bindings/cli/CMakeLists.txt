find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)

# Objects, not an archive: nothing refers to a command, which registers itself.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(tokengraft_commands OBJECT ${sources})
target_include_directories(tokengraft_commands PUBLIC .)
target_link_libraries(tokengraft_commands PUBLIC tokengraft::tokengraft PRIVATE CLI11::CLI11 indicators::indicators)
target_precompile_headers(tokengraft_commands REUSE_FROM tokengraft_torch_pch)
target_compile_definitions(tokengraft_commands PRIVATE TOKENGRAFT_VERSION="${PROJECT_VERSION}")

if(TOKENGRAFT_BUILD_CLI)
  add_executable(tokengraft_cli main.cpp)
  set_target_properties(tokengraft_cli PROPERTIES OUTPUT_NAME tokengraft)
  target_link_libraries(tokengraft_cli PRIVATE tokengraft_commands)
endif()
