# The small libraries, and where each comes from if it is missing.
include(${CMAKE_CURRENT_LIST_DIR}/Fetch.cmake)

tokengraft_provide(json HEADER nlohmann/json.hpp PACKAGE nlohmann_json VERSION 3.11
  URL https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
  SHA256 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
  OPTIONS -DJSON_BuildTests=OFF)
tokengraft_provide(eigen HEADER Eigen/Cholesky HEADERS Eigen
  URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.bz2
  SHA256 b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626)
tokengraft_provide(pcre2 HEADER pcre2.h
  URL https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.46/pcre2-10.46.tar.gz
  SHA256 8d28d7f2c3b970c3a4bf3776bcbb5adfc923183ce74bc8df1ebaad8c1985bd07
  OPTIONS -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_TESTS=OFF -DPCRE2_BUILD_PCRE2GREP=OFF)
tokengraft_provide(utf8proc HEADER utf8proc.h
  URL https://github.com/JuliaStrings/utf8proc/archive/v2.11.3.tar.gz
  SHA256 abfed50b6d4da51345713661370290f4f4747263ee73dc90356299dfc7990c78)
tokengraft_provide(zlib HEADER zlib.h
  URL https://github.com/madler/zlib/releases/download/v1.3.2/zlib-1.3.2.tar.gz
  SHA256 bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16
  OPTIONS -DZLIB_BUILD_SHARED=OFF -DZLIB_BUILD_TESTING=OFF)

find_path(tokengraft_has_archive archive.h NO_CACHE)
if(NOT tokengraft_has_archive OR TOKENGRAFT_FETCH_ALL)
  tokengraft_provide(zstd HEADER zstd.h SUBDIR build/cmake
    URL https://github.com/facebook/zstd/archive/v1.5.7.tar.gz
    SHA256 37d7284556b20954e56e1ca85b80226768902e2edabd3b649e9e72c0c9012ee3
    OPTIONS -DZSTD_BUILD_SHARED=OFF -DZSTD_BUILD_PROGRAMS=OFF -DZSTD_BUILD_COMPRESSION=OFF -DZSTD_BUILD_DICTBUILDER=OFF
      -DZSTD_LEGACY_SUPPORT=OFF)
  tokengraft_provide(xz HEADER lzma.h
    URL https://github.com/tukaani-project/xz/releases/download/v5.8.3/xz-5.8.3.tar.xz
    SHA256 fff1ffcf2b0da84d308a14de513a1aa23d4e9aa3464d17e64b9714bfdd0bbfb6
    OPTIONS -DXZ_TOOL_XZ=OFF -DXZ_TOOL_XZDEC=OFF -DXZ_TOOL_LZMADEC=OFF -DXZ_TOOL_LZMAINFO=OFF -DXZ_NLS=OFF -DXZ_DOC=OFF)
  tokengraft_provide(bzip2 HEADER bzlib.h PROJECT ${CMAKE_CURRENT_LIST_DIR}/bzip2
    URL https://sourceware.org/pub/bzip2/bzip2-1.0.8.tar.gz
    SHA256 ab5a03176ee106d3f0fa90e381da478ddae405918153cca248e682cd0c4a2269)
  set(unused ACL CAT CPIO EXPAT ICONV LIBB2 LIBXML2 LZ4 OPENSSL PCRE2POSIX PCREPOSIX TAR TEST UNZIP WERROR XATTR)
  list(TRANSFORM unused REPLACE "(.+)" "-DENABLE_\\1=OFF")
  tokengraft_provide(libarchive HEADER archive.h
    URL https://github.com/libarchive/libarchive/releases/download/v3.7.4/libarchive-3.7.4.tar.xz
    SHA256 f887755c434a736a609cbd28d87ddbfbe9d6a3bb5b703c22c02f6af80a802735
    OPTIONS ${unused})
endif()

# Optional, and never fetched.
find_path(ggml_INCLUDE_DIR ggml.h)
find_library(ggml_LIBRARY ggml-base)
if(ggml_INCLUDE_DIR AND ggml_LIBRARY)
  set(tokengraft_has_ggml ON)
else()
  set(tokengraft_has_ggml OFF)
  message(STATUS "Without ggml's base library, quantised GGUF files will be refused.")
endif()

if(TOKENGRAFT_BUILD_CLI OR TOKENGRAFT_BUILD_PYTHON)
  tokengraft_provide(cli11 HEADER CLI/CLI.hpp HEADERS include/CLI
    URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
    SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
  tokengraft_provide(tomlplusplus HEADER toml++/toml.h HEADERS include/toml++
    URL https://github.com/marzer/tomlplusplus/archive/refs/tags/v3.3.0.tar.gz
    SHA256 fc1a5eb410f3c67e90e5ad1264a1386d020067cfb01b633cc8c0441789aa6cf2)
  tokengraft_provide(indicators HEADER indicators/progress_bar.hpp HEADERS include/indicators
    URL https://github.com/p-ranav/indicators/archive/v2.3.tar.gz
    SHA256 70da7a693ff7a6a283850ab6d62acf628eea17d386488af8918576d0760aef7b)
endif()
