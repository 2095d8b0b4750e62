# ./dev gpu: builds, tests and measures on a node that has no network and no .env/. See docs/gpu.md.
pack=$PWD/gpu-pack
tree=$PWD/build-gpu
python=${PYTHON:-python3}
jobs=${JOBS:-$(nproc)}

# The one part that runs where there is a network.
gpu_pack() {
  activate
  local staged libraries=(lib/libpcre2-8.so lib/libutf8proc.so lib/libarchive.so lib/libz.so lib/libggml-base.so)
  staged=$(mktemp -d "$pack.XXXX")
  trap 'rm -rf "$pack".????' EXIT
  (
    cd "$CONDA_PREFIX"
    # With what those libraries load, but for the C++ runtime, which is the node's compiler's.
    ldd "${libraries[@]}" | awk -v here="$PWD/" '$3 ~ "^(" here ")?lib/" && $1 !~ /^lib(stdc|gcc)/ { print "lib/" $1 }' |
      cat - <(printf '%s\n' "${libraries[@]}") <(for each in "${libraries[@]}"; do
        objdump -p "$each" | awk '$1 == "SONAME" { print "lib/" $2 }'
      done) | sort -u |
      tar --create --gzip --dereference --file "$staged/libraries.tar.gz" --files-from - \
        include/{nlohmann,eigen3,CLI,indicators,toml++,pcre2.h,utf8proc.h,archive.h,archive_entry.h,zlib.h,zconf.h,ggml.h} \
        share/cmake/nlohmann_json
  )
  pip download --quiet --no-deps --only-binary :all: --dest "$staged" \
    $(pip list --format freeze | grep -iE '^(peft|accelerate|psutil|pytest(-xdist|-timeout)?|execnet|pluggy|iniconfig|pygments)==')
  chmod 755 "$staged" && rm -rf "$pack" && mv "$staged" "$pack"
  du -sh "$pack"
}

unpack() {
  [[ -f $pack/libraries.tar.gz ]] || {
    echo "gpu-pack/ is missing. Run './dev gpu pack' where there is a network, and bring that folder along." >&2
    exit 2
  }
  export PYTHONPATH=$tree/pack/site:$tree/python:tests/tools TOKENGRAFT_BUILD=$tree HF_HUB_OFFLINE=1
  [[ $tree/pack/done -nt $pack/libraries.tar.gz ]] && return
  rm -rf "$tree/pack" && mkdir -p "$tree/pack"
  tar --extract --file "$pack/libraries.tar.gz" --directory "$tree/pack"
  for wheel in "$pack"/*.whl; do "$python" -m zipfile --extract "$wheel" "$tree/pack/site"; done
  touch "$tree/pack/done"
}

gpu_build() {
  local torch has_headers
  torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
  has_headers=$("$python" -c 'import os, sysconfig; print(os.path.exists(sysconfig.get_path("include") + "/Python.h"))')
  ! type -P ninja > /dev/null || export CMAKE_GENERATOR=Ninja
  cmake -B "$tree" --log-level=WARNING -Wno-dev --no-warn-unused-cli -DCMAKE_PREFIX_PATH="$tree/pack" \
    -DCMAKE_OPTIMIZE_DEPENDENCIES=ON -DCMAKE_CXX_FLAGS_RELEASE='-O2 -DNDEBUG' \
    -DTOKENGRAFT_BUILD_TESTS=OFF -DTOKENGRAFT_TORCH_ROOT="$torch" \
    -DTOKENGRAFT_BUILD_PYTHON="$has_headers" -DPython_EXECUTABLE="$(type -P "$python")"
  cmake --build "$tree" --parallel "$jobs"
}

gpu_test() { OMP_NUM_THREADS=1 "$python" -m pytest tests/device -o pythonpath=tests/interop -n "$jobs" "$@"; }

gpu_bench() { "$python" benchmarks/bench_gpu.py "$@"; }

case ${1:-all} in
  pack) gpu_pack ;;
  build | test | bench) unpack; "gpu_$1" "${@:2}" ;;
  all) unpack; gpu_build; gpu_test; gpu_bench ;;
  *) usage >&2 && exit 2 ;;
esac
