# Fetches each small library that this machine lacks, and builds it into a private prefix, where Dependencies.cmake
# then finds it. See docs/installing.md.
include(FetchContent)
set(TOKENGRAFT_ARCHIVES "$ENV{TOKENGRAFT_ARCHIVES}" CACHE PATH "Holds the small libraries' sources, for no network")
option(TOKENGRAFT_FETCH_ALL "Fetch the small libraries even where the system has them" OFF)
set(fetched_prefix ${PROJECT_BINARY_DIR}/fetched)
list(PREPEND CMAKE_PREFIX_PATH ${fetched_prefix})

# Sets `source` to the unpacked archive, or to a folder NAME in TOKENGRAFT_ARCHIVES.
function(tokengraft_download name url hash)
  if(TOKENGRAFT_ARCHIVES AND IS_DIRECTORY ${TOKENGRAFT_ARCHIVES}/${name})
    set(source ${TOKENGRAFT_ARCHIVES}/${name} PARENT_SCOPE)
    return()
  endif()
  if(TOKENGRAFT_ARCHIVES)
    file(GLOB local ${TOKENGRAFT_ARCHIVES}/${name}.tar.*)
    if(NOT local)
      message(FATAL_ERROR "${TOKENGRAFT_ARCHIVES} has no ${name}.tar.*. Save ${url} there under that name.")
    endif()
    list(GET local 0 url)
  endif()
  message(NOTICE "Taking ${name} from ${url}")
  FetchContent_Declare(tokengraft_${name}_source URL ${url} URL_HASH SHA256=${hash} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(tokengraft_${name}_source)
  set(source ${tokengraft_${name}_source_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Installs a CMake project, with further options, as static libraries.
function(tokengraft_build_library name folder)
  set(tree ${PROJECT_BINARY_DIR}/fetched-builds/${name})
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_QUIET
    COMMAND ${CMAKE_COMMAND} -S ${folder} -B ${tree} -G ${CMAKE_GENERATOR} -Wno-dev -Wno-deprecated --no-warn-unused-cli
      -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}
      -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_BUILD_TYPE=Release -DCMAKE_POLICY_VERSION_MINIMUM=3.5
      -DCMAKE_INSTALL_PREFIX=${fetched_prefix} -DCMAKE_PREFIX_PATH=${fetched_prefix} -DCMAKE_INSTALL_LIBDIR=lib
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF ${ARGN})
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_QUIET
    COMMAND ${CMAKE_COMMAND} --build ${tree} --config Release --parallel ${cores} --target install)
endfunction()

# Does nothing if HEADER is found, and any PACKAGE in its VERSION. HEADERS names the folder to copy of a library that is
# nothing else. The rest is built: the project in SUBDIR, or one of our own in PROJECT, which is told of the SOURCE.
function(tokengraft_provide name)
  cmake_parse_arguments(PARSE_ARGV 1 the "" "HEADER;PACKAGE;VERSION;URL;SHA256;HEADERS;SUBDIR;PROJECT" "OPTIONS")
  if(the_PACKAGE AND NOT TOKENGRAFT_FETCH_ALL)
    find_package(${the_PACKAGE} ${the_VERSION} QUIET)
  endif()
  if(TOKENGRAFT_FETCH_ALL OR (the_PACKAGE AND NOT ${the_PACKAGE}_FOUND))
    set(only_ours PATHS ${fetched_prefix}/include NO_DEFAULT_PATH)
  endif()
  find_path(tokengraft_header ${the_HEADER} PATH_SUFFIXES eigen3 ${only_ours} NO_CACHE)
  if(tokengraft_header)
    return()
  endif()
  tokengraft_download(${name} ${the_URL} ${the_SHA256})
  if(the_HEADERS)
    file(COPY ${source}/${the_HEADERS} DESTINATION ${fetched_prefix}/include)
  elseif(the_PROJECT)
    tokengraft_build_library(${name} ${the_PROJECT} -DSOURCE=${source})
  else()
    tokengraft_build_library(${name} ${source}/${the_SUBDIR} ${the_OPTIONS})
  endif()
endfunction()
