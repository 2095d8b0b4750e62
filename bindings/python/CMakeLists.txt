# pybind11 is taken from beside PyTorch's headers, so that the two always share a version.
cmake_path(SET torch_libraries NORMALIZE ${python_torch_folder}/lib)
find_library(TOKENGRAFT_TORCH_PYTHON torch_python PATHS ${torch_libraries} NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
Python_add_library(tokengraft_python MODULE WITH_SOABI ${sources})
target_link_libraries(tokengraft_python PRIVATE tokengraft_commands ${TOKENGRAFT_TORCH_PYTHON})
target_precompile_headers(tokengraft_python REUSE_FROM tokengraft_torch_pch)

# A wheel finds LibTorch loaded by `import torch`, and the C libraries where they were at build time.
cmake_path(GET pcre2_LIBRARY PARENT_PATH pcre2_folder)
cmake_path(GET utf8proc_LIBRARY PARENT_PATH utf8proc_folder)
cmake_path(GET libarchive_LIBRARY PARENT_PATH libarchive_folder)
set(package ${PROJECT_BINARY_DIR}/python/tokengraft)
set_target_properties(tokengraft_python PROPERTIES
  OUTPUT_NAME _core
  DEFINE_SYMBOL ""
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib;${pcre2_folder};${utf8proc_folder};${libarchive_folder}")
file(CONFIGURE OUTPUT ${package}/_build.py CONTENT "VERSION = \"${PROJECT_VERSION}\"\nTORCH = \"${python_torch_version}\"\n")

if(SKBUILD)
  install(TARGETS tokengraft_python DESTINATION tokengraft)
  install(FILES ${package}/_build.py DESTINATION tokengraft)
  if(TARGET tokengraft_arrow)
    install(TARGETS tokengraft_arrow DESTINATION tokengraft)
  endif()
else() # build/python is then a folder for PYTHONPATH.
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tokengraft tokengraft/*.py*)
  foreach(file IN LISTS files ITEMS py.typed)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tokengraft/${file} ${package}/${file} SYMBOLIC)
  endforeach()
endif()
