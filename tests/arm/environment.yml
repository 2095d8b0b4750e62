# What ./dev arm builds and runs with. GCC, as pip's torch uses its OpenMP runtime, and 14, as Debian 13 has its libraries.
name: tokengraft-arm
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64 14.*
  - qemu-execve-aarch64
