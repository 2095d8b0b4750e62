# The small libraries alone, standing in for a system's, so that pip's is the only torch. prove.sh adds ggml.
name: tokengraft-libraries
channels:
  - conda-forge
dependencies:
  - nlohmann_json
  - eigen
  - cli11
  - indicators
  - tomlplusplus
  - pcre2
  - libutf8proc
  - libarchive
  - zlib
  # What a static libarchive calls
  - zstd
  - liblzma-devel
  - bzip2
