# Finds Python, and takes LibTorch from its `torch`.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__path__[0], torch.__version__, sep=';', end='')"
  OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT answer python_torch_folder python_torch_version)
if(EXISTS ${python_torch_folder}/include/ATen/ATen.h)
  set(TOKENGRAFT_TORCH_ROOT ${python_torch_folder})
else() # conda-forge keeps LibTorch, and the libraries beside it, in the environment's prefix.
  file(REAL_PATH ${python_torch_folder}/lib/libtorch.so library)
  cmake_path(SET prefix NORMALIZE ${library}/../..)
  list(APPEND CMAKE_PREFIX_PATH ${prefix})
endif()

# pip's pyarrow brings Arrow's libraries and headers.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(pyarrow.__path__[0], end='')"
  OUTPUT_VARIABLE pyarrow_folder ERROR_QUIET)
if(pyarrow_folder AND EXISTS ${pyarrow_folder}/include/parquet)
  foreach(name IN ITEMS arrow parquet)
    file(GLOB libraries ${pyarrow_folder}/lib${name}.so.*)
    list(POP_FRONT libraries library)
    if(library)
      set(${name}_LIBRARY ${library} CACHE FILEPATH "")
      set(arrow_INCLUDE_DIR ${pyarrow_folder}/include CACHE PATH "")
    endif()
  endforeach()
endif()
