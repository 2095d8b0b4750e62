cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tokengraft GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(tokengraft)
else()
  find_package(tokengraft 0.1 REQUIRED)
endif()

add_executable(add_tokens add_tokens.cpp)
target_link_libraries(add_tokens PRIVATE tokengraft::tokengraft)
