# pybind11 is taken from beside PyTorch's headers, so that the two always share a version.
cmake_path(SET torch_libraries NORMALIZE ${python_torch_folder}/lib)
find_library(TOKENGRAFT_TORCH_PYTHON torch_python PATHS ${torch_libraries} NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
Python_add_library(tokengraft_python MODULE WITH_SOABI ${sources})
target_link_libraries(tokengraft_python PRIVATE tokengraft_commands ${TOKENGRAFT_TORCH_PYTHON})
tokengraft_use_private_headers(tokengraft_python train)
tokengraft_unite(tokengraft_python)

set(package ${PROJECT_BINARY_DIR}/python/tokengraft)
set_target_properties(tokengraft_python PROPERTIES
  OUTPUT_NAME _core
  DEFINE_SYMBOL ""
  LIBRARY_OUTPUT_DIRECTORY ${package})
file(CONFIGURE OUTPUT ${package}/_build.py CONTENT "VERSION = \"${PROJECT_VERSION}\"\nTORCH = \"${python_torch_version}\"\n")

if(SKBUILD)
  # LibTorch and Arrow are in the packages beside this one. The C libraries are where they were, until auditwheel
  # copies them in.
  set(paths $ORIGIN $ORIGIN/../torch/lib $ORIGIN/../pyarrow)
  set(libraries ${pcre2_LIBRARY} ${utf8proc_LIBRARY} ${libarchive_LIBRARY} ${zlib_LIBRARY})
  if(tokengraft_has_ggml)
    list(APPEND libraries ${ggml_LIBRARY})
  endif()
  foreach(library IN LISTS libraries)
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(IS_PREFIX fetched_prefix ${folder} is_fetched)
    if(NOT is_fetched)
      list(APPEND paths ${folder})
    endif()
  endforeach()
  foreach(target IN ITEMS tokengraft_python tokengraft_cli tokengraft_arrow)
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES INSTALL_RPATH "${paths}" INSTALL_RPATH_USE_LINK_PATH OFF)
      install(TARGETS ${target} DESTINATION tokengraft)
    endif()
  endforeach()
  install(FILES ${package}/_build.py DESTINATION tokengraft)
  install(FILES tokengraft_command.py DESTINATION .)
  if(TOKENGRAFT_LICENSES) # Of the libraries that the wheel will hold.
    install(DIRECTORY ${TOKENGRAFT_LICENSES}/ DESTINATION tokengraft/licenses)
  endif()
else() # build/python is then a folder for PYTHONPATH.
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tokengraft tokengraft/*.py*)
  foreach(file IN LISTS files ITEMS py.typed)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tokengraft/${file} ${package}/${file} SYMBOLIC)
  endforeach()
endif()
