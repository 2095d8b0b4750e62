# Builds for Linux on ARM with what cross.sh has put in the folder ARM_PARTS.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ARM_PARTS)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER ${ARM_PARTS}/tools/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${ARM_PARTS}/tools/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_SYSROOT ${ARM_PARTS}/debian)

# This compiler does not know of Debian's folders for each architecture.
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
foreach(language IN ITEMS C CXX)
  set(CMAKE_${language}_FLAGS_INIT
    "-B${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu -isystem ${CMAKE_SYSROOT}/usr/include/aarch64-linux-gnu")
endforeach()
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld")

foreach(kind IN ITEMS INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
