find_package(Torch REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX) # at::parallel_for is inline, and serial without it.
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)

# Distributions ship these two without CMake packages.
function(tokengraft_find_c_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(tokengraft::${name} UNKNOWN IMPORTED)
  set_target_properties(tokengraft::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()
tokengraft_find_c_library(pcre2 pcre2.h pcre2-8)
tokengraft_find_c_library(utf8proc utf8proc.h utf8proc)
