# rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: tokengraft
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  script: ${{ PYTHON }} -m pip install . --no-build-isolation --no-deps --verbose
  python:
    entry_points:
      - tokengraft = tokengraft_command:main

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.25
    - ninja
  host:
    - python
    - pip
    - scikit-build-core >=0.11
    - pytorch >=2.11 cpu*
    - libtorch >=2.11 cpu*
    - pybind11
    - nlohmann_json
    - eigen
    - cli11
    - indicators
    - tomlplusplus
    - pcre2
    - libutf8proc
    - libarchive
    - zlib
    - libarrow
    - libparquet
    - llama.cpp >=9222 cpu*  # For ggml's base library.
  run:
    - python
    - ${{ pin_compatible('pytorch', lower_bound='x.x.x', upper_bound='x.x.x') }}
    - ${{ pin_compatible('llama.cpp', lower_bound='x', upper_bound=None) }}
    - numpy
    - huggingface_hub >=1.0
    - tqdm

tests:
  - python:
      imports: [tokengraft]
      pip_check: false
  - script:
      - tokengraft --version

about:
  summary: Change a language model's vocabulary, and train what the change needs
  license: MIT
  license_file: LICENSE
