tokengraft_module(io)
target_link_libraries(tokengraft_io PUBLIC tokengraft::core PRIVATE tokengraft::libarchive tokengraft::zlib
  Iconv::Iconv ${CMAKE_DL_LIBS})
if(tokengraft_has_ggml)
  target_link_libraries(tokengraft_io PRIVATE tokengraft::ggml)
else()
  target_compile_definitions(tokengraft_io PRIVATE TOKENGRAFT_WITHOUT_GGML)
endif()

# Optional, and loaded only for a file that needs it: see src/data/arrow_module.h.
find_path(arrow_INCLUDE_DIR parquet/arrow/reader.h)
find_library(arrow_LIBRARY arrow)
find_library(parquet_LIBRARY parquet)
if(arrow_INCLUDE_DIR AND arrow_LIBRARY AND parquet_LIBRARY)
  add_library(tokengraft_arrow MODULE arrow/arrow_module.cpp)
  target_include_directories(tokengraft_arrow PRIVATE src)
  target_include_directories(tokengraft_arrow SYSTEM PRIVATE ${arrow_INCLUDE_DIR})
  target_link_libraries(tokengraft_arrow PRIVATE ${parquet_LIBRARY} ${arrow_LIBRARY})
  set_target_properties(tokengraft_arrow PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(tokengraft_io tokengraft_arrow)
  target_link_options(tokengraft_io INTERFACE
    $<BUILD_INTERFACE:LINKER:-rpath,${PROJECT_BINARY_DIR}/lib> $<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/lib>)
else()
  message(STATUS "Without libarrow and libparquet, Parquet and Arrow files will be refused.")
endif()
