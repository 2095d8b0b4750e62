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

use_venv() {
  use_program venv/bin/tokengraft
  venv/bin/python - "$work/model" <<'PYTHON'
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
print("tokengraft", tg.__version__, "on torch", torch.__version__)
PYTHON
  judge by-python
  echo '{"input_ids": [1, 2, 3, 4]}' > data.jsonl
  venv/bin/python -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 \
    -m tokengraft train by-python --data data.jsonl --rows new --steps 2 -o adapter
}

prove_cpack() {
  cpack --config "$root/build/CPackConfig.cmake" -B packed
  mkdir prefix && tar -xf packed/*.tar.gz -C prefix --strip-components 1
  use_program prefix/bin/tokengraft
  use_library -DCMAKE_PREFIX_PATH="$PWD/prefix;$CONDA_PREFIX"
}

prove_fetchcontent() {
  use_library -DREPOSITORY="file://$root" -DCOMMIT="$(git -C "$root" rev-parse HEAD)" -DCMAKE_PREFIX_PATH="$CONDA_PREFIX"
}

# Against conda-forge's torch. The wheel is kept in dist/.
prove_wheel() {
  CC=clang CXX=clang++ pip wheel --no-build-isolation --no-deps --wheel-dir . "$root"
  python -m venv --system-site-packages venv
  venv/bin/pip install --no-deps --no-index ./*.whl
  use_venv
  mkdir -p "$root/dist" && mv ./*.whl "$root/dist"
}

# Against pip's torch, with the system's Python and compiler and nothing of .env/.
prove_pip-git() {
  create_environment "$PWD/libraries" "$root/tests/packages/libraries.yml"
  (
    PATH=${PATH//"$CONDA_PREFIX/bin:"/}
    unset CONDA_PREFIX
    python3 -m venv venv
    CMAKE_PREFIX_PATH=$PWD/libraries venv/bin/pip install "git+file://$root"
  )
  use_venv
}

(($#)) || set -- cpack fetchcontent wheel pip-git
for way; do
  mkdir "$work/$way" && cd "$work/$way"
  "prove_$way"
  echo "$way: passed"
done
