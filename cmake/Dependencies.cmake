# What a program that links tokengraft needs. The installed package runs this file too.
find_package(OpenMP REQUIRED COMPONENTS CXX) # at::parallel_for is inline, and serial without it.
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_library(tokengraft::torch INTERFACE IMPORTED)
# pip's LibTorch 2.11 exports its own copy of std::filesystem::remove_all, which crashes. The real one must come first.
target_link_libraries(tokengraft::torch INTERFACE -Wl,--push-state,--no-as-needed,-lstdc++,--pop-state)
if(TOKENGRAFT_TORCH_ROOT AND NOT TARGET torch)
  # Torch's own CMake package insists on a CUDA toolkit, of which tokengraft needs nothing.
  if(NOT EXISTS ${TOKENGRAFT_TORCH_ROOT}/include/ATen/ATen.h)
    message(FATAL_ERROR "TOKENGRAFT_TORCH_ROOT is ${TOKENGRAFT_TORCH_ROOT}, which has no include/ATen/ATen.h.")
  endif()
  target_include_directories(tokengraft::torch INTERFACE
    ${TOKENGRAFT_TORCH_ROOT}/include ${TOKENGRAFT_TORCH_ROOT}/include/torch/csrc/api/include)
  # Nothing is called in libtorch.so, but it loads the GPU's kernels.
  target_link_libraries(tokengraft::torch INTERFACE
    -Wl,--push-state,--no-as-needed,${TOKENGRAFT_TORCH_ROOT}/lib/libtorch.so,--pop-state
    ${TOKENGRAFT_TORCH_ROOT}/lib/libtorch_cpu.so ${TOKENGRAFT_TORCH_ROOT}/lib/libc10.so)
else()
  if(NOT TARGET torch)
    find_package(Torch REQUIRED)
  endif()
  target_link_libraries(tokengraft::torch INTERFACE torch)
endif()

# Distributions ship these without CMake packages.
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
tokengraft_find_c_library(zlib zlib.h z)
tokengraft_find_c_library(libarchive archive.h archive)
if(tokengraft_has_ggml) # Its own CMake package asks for every backend, of which we need none.
  tokengraft_find_c_library(ggml ggml.h ggml-base)
endif()
if(libarchive_LIBRARY MATCHES "\\.a$") # It does not bring what it calls.
  foreach(name IN ITEMS z zstd lzma bz2 iconv)
    find_library(libarchive_${name}_LIBRARY ${name})
    if(libarchive_${name}_LIBRARY)
      target_link_libraries(tokengraft::libarchive INTERFACE ${libarchive_${name}_LIBRARY})
    endif()
  endforeach()
endif()
