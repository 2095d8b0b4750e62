name: tokengraft
channels:
  - conda-forge
# Versions are spelled in the strict form, which py-rattler needs.
dependencies:
  # The library
  - libtorch ==2.13.0 cpu_mkl*
  - nlohmann_json 3.12.*
  - eigen 5.0.*
  - cli11 2.7.*
  - indicators 2.3.*
  - tomlplusplus 3.*
  - pcre2 10.47.*
  - libutf8proc 2.11.*
  - libarchive 3.8.*
  - zlib
  - libarrow 25.*
  - libparquet 25.*
  # Build and lint
  - cxx-compiler
  - clangxx 22.1.0.*
  - clang-tools 22.1.0.*
  - lld
  - cmake
  - ninja
  - ccache
  - pybind11
  - scikit-build-core
  - pip
  - ruff
  - mypy
  # Tests, and the peers that tests and benchmarks compare with
  - catch2 3.16.*
  - python 3.12.*
  - pytest
  - pytest-timeout
  - pytest-xdist
  - pytorch ==2.13.0 cpu_mkl*
  - transformers 5.17.*
  - tokenizers
  - safetensors
  - sentencepiece
  - protobuf
  - pyarrow
  - accelerate
  - llama.cpp >=9222 cpu*
  - pip:
      - sentence-transformers ==6.3.*
      - model2vec ==0.13.*
      - peft ==0.22.*
      - trl ==1.21.*
      - gguf
      - tensorboard
      - onnxruntime
      - faiss-cpu
