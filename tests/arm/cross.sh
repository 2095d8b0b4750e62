# ./dev arm: builds for Linux on ARM, and runs the result under QEMU. It installs nothing outside build-arm/.
# See docs/installing.md.
tree=$PWD/build-arm
parts=$tree/parts

# fill_once FOLDER FUNCTION ARG...: has FUNCTION fill the folder, unless it has done so with the same arguments.
fill_once() {
  local folder=$1
  shift
  [[ -f $folder/.done && $(< "$folder/.done") == "$*" ]] && return
  rm -rf "$folder" && mkdir -p "$folder"
  "$1" "$folder" "${@:2}"
  echo "$*" > "$folder/.done"
}

# unpack_debian FOLDER PACKAGE...: with all that they need. apt keeps its lists there too, and leaves the system's alone.
unpack_debian() {
  local folder=$1 apt=$1/apt mirror=${DEBIAN_MIRROR:-} keys=/usr/share/keyrings/debian-archive-keyring.gpg
  [[ -n $mirror ]] || mirror=$(
    source /etc/os-release
    [[ $ID != debian ]] ||
      apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" 'Component: main' | sed -n 1p
  )
  [[ -n $mirror && -f $keys && $(type -P apt-get) ]] || {
    echo "./dev arm takes libraries from Debian. It needs apt-get, debian-archive-keyring and a mirror in DEBIAN_MIRROR." >&2
    exit 2
  }
  mkdir -p "$apt"/{lists,archives}/partial
  echo "deb [signed-by=$keys] $mirror trixie main" > "$apt/sources.list"
  local options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$apt" -o "Dir::State::Lists=$apt/lists" -o Dir::State::Status=/dev/null
    -o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=/dev/null -o Dir::Etc::PreferencesParts=/dev/null)
  apt-get "${options[@]}" update --error-on=any
  apt-get "${options[@]}" install --download-only --no-install-recommends "${@:2}"
  for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -rf "$apt"
  ln -s usr/lib "$folder/lib"
  # These are only headers, and so serve any processor.
  (cd "$CONDA_PREFIX" && cp -r --parents include/{nlohmann,eigen3,CLI,indicators,toml++} share/cmake/nlohmann_json "$folder/usr")
}

# unpack_torch FOLDER VERSION
unpack_torch() {
  local install=(pip install --quiet --no-compile --root-user-action ignore --only-binary :all: --target "$1"
    --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 --platform manylinux_2_25_aarch64)
  "${install[@]}" --no-deps "torch==$2"
  # It is a CUDA build. Its CPU half loads two small libraries of CUDA's, and libtorch.so only adds the other half.
  "${install[@]}" "cuda-toolkit[cudart,cupti]$(grep -ohP '^Requires-Dist: cuda-toolkit\[.*\]\K==[0-9.]+' "$1"/torch-*/METADATA)"
  rm "$1"/torch/lib/libtorch_cuda*.so
  ln -sf libtorch_cpu.so "$1/torch/lib/libtorch.so"
}

# arm_build TARGET
arm_build() {
  create_environment "$parts/tools" tests/arm/environment.yml
  fill_once "$parts/debian" unpack_debian libc6-dev libstdc++6 libpcre2-dev libutf8proc-dev libarchive-dev zlib1g-dev libcatch2-dev
  fill_once "$parts/pip" unpack_torch "$(grep -oP 'libtorch ==\K[0-9.]+' environment.yml)"
  # Quicker to compile than -O2, and it still fuses products with sums, as a release does on ARM.
  cmake -B "$tree" -G Ninja --log-level=WARNING --toolchain tests/arm/toolchain.cmake -DARM_PARTS="$parts" \
    -DCMAKE_CXX_FLAGS_RELEASE='-O1 -fexpensive-optimizations -DNDEBUG' -DTOKENGRAFT_TORCH_ROOT="$parts/pip/torch" \
    -DOpenMP_gomp_LIBRARY="$parts/pip/torch/lib/libgomp.so.1" >&2
  cmake --build "$tree" --parallel "${JOBS:-$(nproc)}" --target "$1" >&2
}

# emulate PROGRAM ARG...: by default on Graviton 2's processor, the quickest to emulate.
emulate() { QEMU_CPU=${QEMU_CPU:-neoverse-n1} "$parts/tools/bin/qemu-execve-aarch64" -L "$parts/debian" "$tree/bin/$1" "${@:2}"; }

case ${1:-test} in
  test) arm_build tokengraft_tests; emulate tokengraft_tests "${@:2}" ;;
  run) arm_build tokengraft_cli; emulate tokengraft "${@:2}" ;;
  *) usage >&2 && exit 2 ;;
esac
