# Builds the wheels and the conda package of a tag, tests them, and keeps them with the run. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-22.04 # Its glibc is the oldest that the wheels run on.
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    env:
      CC: gcc-12
      CXX: g++-12
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for two copies of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: ./dev package wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl

  conda:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: rattler-build
      - run: micromamba run --name tools rattler-build build --recipe packaging/conda --channel conda-forge --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: conda
          path: dist/linux-64/*.conda
