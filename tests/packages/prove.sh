# Installs tokengraft in each way named, outside the checkout, and has it add tokens. ./dev package sources it.
# fetchcontent and pip-git build the last commit, not the working tree.
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}
unset PYTHONPATH
python tests/tools/make_checkpoint.py llama "$work/model"

judge() {
  grep -q '</tool>' "$1/tokenizer.json"
  python "$root/tests/tools/check_edit.py" "$work/model" "$1"
}

# use_library CMAKE_FLAG...
use_library() {
  cp "$root/tests/packages/consumer/CMakeLists.txt" "$root/examples/add_tokens.cpp" .
  CC=clang CXX=clang++ cmake -G Ninja -B build --log-level=WARNING "$@"
  cmake --build build
  build/add_tokens "$work/model" by-library
  judge by-library
}

use_program() {
  "$@" add-tokens "$work/model" -o by-program --special --token '<tool>' --token '</tool>'
  judge by-program
}

# use_ggml COMMAND...: after use_program.
use_ggml() {
  "$@" convert by-program -o quantised.gguf --dtype q4_k_m
  llama-completion -m quantised.gguf -p the -n 2 -no-cnv < /dev/null &> llama.log || { cat llama.log && false; }
}

# ggml is taken from .env/, as the package that has it would also bring MKL and another OpenMP.
create_libraries() {
  create_environment "$PWD/libraries" "$root/tests/packages/libraries.yml"
  cp "$CONDA_PREFIX/include/ggml.h" libraries/include
  cp --no-dereference "$CONDA_PREFIX"/lib/libggml-base.so* libraries/lib
}

# plain COMMAND...: with nothing of .env/ on any path.
plain() { env -u CONDA_PREFIX PATH="${PATH//"$CONDA_PREFIX/bin:"/}" "$@"; }

# use_venv REQUIREMENT: which names what is installed in venv/, so that its extra can be added.
use_venv() {
  use_program plain venv/bin/tokengraft
  plain venv/bin/tokengraft generate by-program --prompt the --steps 3
  plain venv/bin/tokengraft embed by-program --text the -o vectors.npy
  python -c 'import pyarrow as a, pyarrow.parquet as p; p.write_table(a.table({"text": ["a <tool> b"]}), "data.parquet")'
  { plain venv/bin/tokengraft eval by-program --data data.parquet 2>&1 || true; } | grep -F 'tokengraft[parquet]'
  plain venv/bin/pip install --quiet "$1[parquet]"
  echo '{"input_ids": [1, 2, 3, 4]}' > data.jsonl
  gzip --keep data.jsonl && zstd -q data.jsonl && xz --keep data.jsonl && bzip2 --keep data.jsonl
  for file in data.parquet data.jsonl.{gz,zst,xz,bz2}; do
    plain venv/bin/tokengraft train by-program --data "$file" --lora-rank 2 --steps 2 -o trained --force
  done
  plain venv/bin/python - "$work/model" <<'PYTHON'
import sys
import tokengraft as tg
import torch

assert "/venv/" in tg.__file__, tg.__file__
edit = tg.add_tokens(sys.argv[1], ["<tool>", "</tool>"], special=True)
tg.save(tg.apply(edit, sys.argv[1]), "by-python")
model = tg.load_model("by-python")
rows = model.attach(rows=edit.new_ids, lora_rank=2).parameters()
model.loss([[1, 2, *edit.new_ids]]).backward()
assert all(row.grad is not None for row in rows)
assert tg.train("by-python", "data.parquet", "from-python", lora_rank=2, steps=2)["steps"] == 2
assert len(model.generate([1, 2], steps=3, temperature=0)) > 0
assert tg.load_embedder("by-python").embed(["the", "a"]).shape == (2, 64)
print("tokengraft", tg.__version__, "on torch", torch.__version__)
PYTHON
  judge by-python
  plain venv/bin/python -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 \
    -m tokengraft train by-python --data data.jsonl --rows new --steps 2 -o adapter
}

prove_cpack() {
  cpack --config "$root/build/CPackConfig.cmake" -B packed
  mkdir prefix && tar -xf packed/*.tar.gz -C prefix --strip-components 1
  use_program prefix/bin/tokengraft
  use_ggml prefix/bin/tokengraft
  use_library -DCMAKE_PREFIX_PATH="$PWD/prefix;$CONDA_PREFIX"
}

prove_fetchcontent() {
  use_library -DREPOSITORY="file://$root" -DCOMMIT="$(git -C "$root" rev-parse HEAD)" -DCMAKE_PREFIX_PATH="$CONDA_PREFIX"
}

# Built with the system's Python and compiler, whose runtime libraries decide the manylinux tag. It is kept in dist/.
prove_wheel() {
  create_libraries
  python "$root/packaging/gather_licenses.py" licenses libraries "$CONDA_PREFIX"
  plain "${PYTHON:-python3}" -m venv tools
  plain tools/bin/pip install --quiet scikit-build-core cmake ninja auditwheel patchelf pyarrow numpy "torch${TORCH:+==$TORCH}"
  plain env CMAKE_PREFIX_PATH="$PWD/libraries" \
    CMAKE_ARGS="-Dlibarchive_LIBRARY=$PWD/libraries/lib/libarchive.a -DTOKENGRAFT_LICENSES=$PWD/licenses" \
    tools/bin/pip wheel --no-build-isolation --no-deps --wheel-dir built "$root"
  # pip brings these, in torch and pyarrow.
  PATH=$PWD/tools/bin:$PATH plain auditwheel repair --wheel-dir "$PWD" built/*.whl \
    --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libgomp*' --exclude 'libarrow*' --exclude 'libparquet*'
  mkdir -p "$root/dist" && cp ./*manylinux*.whl "$root/dist"
  rm -rf libraries tools built
  plain "${PYTHON:-python3}" -m venv venv
  plain venv/bin/pip install --quiet ./*manylinux*.whl 'transformers<5'
  use_venv "$(echo ./*manylinux*.whl)"
  use_ggml plain venv/bin/tokengraft
  grep -q ggml venv/lib/*/site-packages/tokengraft/licenses/llama.cpp/LICENSE
  plain venv/bin/pip check
  plain venv/bin/python -c 'import transformers; transformers.AutoModelForCausalLM.from_pretrained("by-program")'
}

# With TOKENGRAFT_ARCHIVES, every small library is built from there, without ggml.
# Else conda-forge's stand in for a system's.
prove_pip-git() {
  [[ -n ${TOKENGRAFT_ARCHIVES:-} ]] || create_libraries
  plain "${PYTHON:-python3}" -m venv venv
  plain env CMAKE_PREFIX_PATH="$PWD/libraries" CMAKE_ARGS="${TOKENGRAFT_ARCHIVES:+-DTOKENGRAFT_FETCH_ALL=ON}" \
    venv/bin/pip install "git+file://$root"
  use_venv tokengraft
  [[ -n ${TOKENGRAFT_ARCHIVES:-} ]] || use_ggml plain venv/bin/tokengraft
}

(($#)) || set -- cpack fetchcontent wheel pip-git
for way; do
  mkdir "$work/$way" && cd "$work/$way"
  "prove_$way"
  echo "$way: passed"
done
