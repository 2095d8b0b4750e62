"""The commands as functions. A keyword is a flag with underscores, and the result is what --json prints."""

import tempfile
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any

import torch

from . import _core
from ._adapter import Adapter
from ._described import with_shared_arguments
from ._embedder import Embedder
from ._model import Model, Source
from ._training import LossTerm
from ._types import Array, Columns, Data, StepReport, StrPath

Flag = bool | int | float | StrPath | Sequence[float | StrPath] | None
Callback = Callable[[StepReport], bool | None]
Numbers = int | str | Sequence[int]
"""A list, or one as a flag spells it: "2,15"."""


def run(command: str, /, *arguments: StrPath, **flags: Flag) -> dict[str, Any]:
    """Runs any command of the command line in this process: run("embeddings neighbors", model, token=" cat", k=5).

    Args:
        command: Its name.
        *arguments: Its positional arguments.
        **flags: Its flags, with underscores for dashes. A list stands for a flag that repeats, or for a list in one.
    """
    return _core.run_command(command, arguments, flags)


@with_shared_arguments
def convert(
    model: Source | Adapter,
    output: StrPath,
    *,
    dtype: str | None = None,
    format: str | None = None,
    base: Source | None = None,
    new_base: StrPath | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Writes a model in another format or dtype.

    Args:
        output: A model folder, or one flat file if it ends in .safetensors, .pt or .gguf.
        dtype: Casts floating-point tensors to "bf16", "f16" or "f32". GGUF also takes "q8_0", "q6_k", "q5_k_m",
            "q4_k_m" and "q4_0". A static model takes "f32", "f16" and "int8".
        format: Of the weights: "safetensors", which is the default, "pt" or "gguf".
        base: Makes `model` an adapter for this model or GGUF file, which is written for llama.cpp's --lora.
        new_base: With `base`, also writes the GGUF file that the adapter needs, with its tokens and a head of its own.
    """
    return _core.convert(locals())


@with_shared_arguments
def train(
    model: Source,
    data: Data | None = None,
    output: StrPath | None = None,
    *,
    teacher: Source | None = None,
    rows: Numbers | Sequence[int | str] | Array | None = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
    lora_dropout: float | None = None,
    lora_targets: str | Sequence[str] | None = None,
    rslora: bool = False,
    dora: bool = False,
    train_modules: str | Sequence[str] | None = None,
    engram_layers: Numbers | None = None,
    engram_orders: Numbers | None = None,
    engram_heads: int | None = None,
    engram_rows: int | None = None,
    engram_width: int | None = None,
    specials: int | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    max_len: int | None = None,
    grad_accum: int | None = None,
    chunk_tokens: int | None = None,
    matryoshka: Numbers | None = None,
    lr: float | None = None,
    rows_lr: float | None = None,
    modules_lr: float | None = None,
    engram_lr: float | None = None,
    warmup: float | None = None,
    decay: str | None = None,
    weight_decay: float | None = None,
    clip: float | None = None,
    retain: float | None = None,
    keep: Data | None = None,
    ngram_guide: bool = False,
    drills: float | None = None,
    beta: float | None = None,
    checkpoint_activations: bool = False,
    columns: Columns | None = None,
    mix: str | Sequence[float] | None = None,
    eval_data: Data | None = None,
    eval_every: int | None = None,
    patience: int | None = None,
    keep_last: bool = False,
    no_report: bool = False,
    save_every: int | None = None,
    save_minutes: float | None = None,
    resume: bool = False,
    dry_run: bool = False,
    allow_untrained_tokens: bool = False,
    seed: int | None = None,
    adapter: Adapter | StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    low_mem: bool = False,
    engram_on_host: bool = False,
    foreign_specials: str | None = None,
    lower_k: int | None = None,
    system_prefill: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
    terms: Sequence[LossTerm] | None = None,
    callback: Callback | None = None,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> dict[str, Any]:
    """Trains an adapter, and gives the run's losses and speed. Ctrl-C saves a checkpoint before it raises.

    Args:
        model: A path, a Hugging Face name or a Checkpoint, which is loaded for the run, or a Model. A Model's attached
            adapter trains in place. One that has none gets the adapter that the other arguments describe.
        output: The folder for the adapter, its metrics and its checkpoint. A Model needs none. Of a static model, whose
            table trains, it gets the trained model.
        teacher: A model whose predictions are learned, whatever its tokenizer. Without `data`, on its own samples.
        rows: The token rows to train: "all", "none", or a list of ids and "new". By default the new tokens that the
            data holds.
        batch_size: Packed sequences in one pass. By default 4, or fewer to teach new tokens from little data, or 32
            pairs, or 2,048 for a static model.
        epochs: Passes over the data, in place of `steps`. By default one, and at least 40 steps if new tokens train, or
            5 for a static model.
        chunk_tokens: For pairs: what a batch has beyond this many tokens runs twice, to save memory. By default as
            many as have 1 GiB of activations, and at least 2048.
        matryoshka: For pairs: adds the loss on vectors that are cut to each of these widths, as in [256, 64].
        rows_lr: The learning rate of token rows. By default `lr`, or one that teaches new tokens.
        clip: The largest gradient norm. By default 1, and 0 clips nothing.
        retain: The share of training that keeps what the model could do. By default 0, or 0.2 with `keep`.
        ngram_guide: Softens the labels with the data's own trigram counts, to learn a language sooner.
        drills: The share of each text that is repeated after it, so that the model learns to copy. By default 0.
        eval_data: Held-out data, which is given as `data` is. The step with the lowest loss on it is written, and left
            in a Model. If that is no better than step 0, there is a warning, and the result's "worse" is True.
        eval_every: Scores it every so many steps. By default 20 times in a run, or fewer where that would take long.
        patience: Ends the run after this many scores in a row with no gain.
        keep_last: Writes the last step's adapter, in place of the best.
        no_report: Writes no page beside `output`.
        resume: Goes on from the checkpoint in `output`.
        dry_run: Gives what would be learned and an estimate of the memory, and trains and writes nothing.
        adapter: An Adapter or its folder, to train further with a fresh optimiser.
        terms: The parts of the loss, in place of the cross-entropy.
    """
    given = dict(locals())
    if output is not None or not isinstance(model, Model) or resume:
        return _core.train(given)
    with tempfile.TemporaryDirectory() as scratch:
        return _core.train(given | {"output": scratch, "no_sync": True, "no_report": True})


@with_shared_arguments
def merge(
    model: Source,
    adapter: Adapter | StrPath,
    output: StrPath,
    *,
    dtype: str | None = None,
    weights: str | None = None,
    foreign_specials: str | None = None,
    rows_only: bool = False,
    rows_as_lora: bool = False,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Folds an adapter into a plain model folder.

    Args:
        output: The model folder to write, or one file if it ends in .gguf, .safetensors or .pt.
        dtype: Stores tensors as "bf16", "f16" or "f32", or for GGUF as `convert` can. By default as they are, or
            wider if that would lose the fine-tune. Of a GGUF model, only the matrices that change are stored anew.
        weights: Merges into matrices rounded to "q8" or "q4", or with "none" into the source's. By default as the
            adapter trained.
        rows_only: Merges only the token rows, and leaves a plain LoRA in the subfolder "lora".
        rows_as_lora: Writes no model, but the adapter with its token rows as plain LoRA.
    """
    return _core.merge(locals())


@with_shared_arguments
def evaluate(
    model: Source | Embedder,
    data: Data,
    *,
    seq_len: int | None = None,
    beta: float | None = None,
    generate: bool = False,
    steps: int | None = None,
    batch_size: int | None = None,
    max_replies: int | None = None,
    dims: int | None = None,
    precision: str | None = None,
    calibration: Data | Array | None = None,
    choices: StrPath | Sequence[str] | None = None,
    beams: int | None = None,
    length_penalty: float | None = None,
    output: StrPath | None = None,
    force: bool = False,
    no_sync: bool = False,
    columns: Columns | None = None,
    adapter: Adapter | StrPath | EllipsisType | None = ...,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    low_mem: bool = False,
    engram_on_host: bool = False,
    foreign_specials: str | None = None,
    lower_k: int | None = None,
    system_prefill: str | None = None,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Scores a model: by its loss and token accuracy, by its own answers, or on pairs by their vectors.

    Args:
        model: A path, a Hugging Face name, a Checkpoint or a Model. An Embedder is scored on pairs as it was loaded,
            but for what is given here.
        seq_len: Tokens in a window. By default the model's context, up to 2048. A pair's texts are cut to it.
        generate: Answers each reply of the chats or completions greedily, and scores the answers in place of the loss.
        steps: An answer's most tokens. By default twice its reference's, and at least 64.
        batch_size: The most answers that are written at once. By default 64.
        max_replies: Answers only the first so many.
        beams: Searches for so many answers to each, and gives the `hit_rate` and `ndcg` among them.
        output: With `generate`, a JSON Lines file for each prompt, reference and answer.
        adapter: An Adapter or its folder, or None for the model alone. By default a Model's attached one.
    """
    given = locals() | {"adapter": None if adapter is ... else adapter, "without_adapter": adapter is None}
    if isinstance(model, Embedder):
        own = model._as_arguments() | ({} if precision in (None, "int8") else {"calibration": None})
        given |= {name: value for name, value in own.items() if name == "model" or given.get(name) is None}
    return _core.evaluate(given)


@with_shared_arguments
def embed(
    model: Source,
    data: Data | None = None,
    output: StrPath | None = None,
    *,
    text: str | Sequence[str] | None = None,
    columns: Columns | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    pooling: str | None = None,
    normalize: bool = False,
    no_normalize: bool = False,
    dims: int | None = None,
    max_len: int | None = None,
    precision: str | None = None,
    calibration: Data | Array | None = None,
    adapter: Adapter | StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Writes a vector for each line or record of `data` to a file. For tensors in memory, see load_embedder.

    Args:
        output: The .npy or .safetensors file to write. Without one, the result holds the vectors of `text`.
        text: One text or many, in place of `data`.
        normalize: Gives vectors of length 1, whatever the folder says.
        no_normalize: Leaves their lengths, whatever the folder says.
        max_len: Cuts a text to this many tokens. By default at the folder's limit.
    """
    return _core.embed(locals())


@with_shared_arguments
def static_model(
    model: Source,
    output: StrPath,
    *,
    corpus: StrPath | Sequence[StrPath] | None = None,
    texts: Sequence[str] | None = None,
    columns: Columns | None = None,
    teacher_tokens: int | None = None,
    dims: int | None = None,
    vocabulary: Sequence[str] | None = None,
    stored_dtype: str | None = None,
    adapter: Adapter | StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Makes a model2vec model, as `embeddings static` does. With text, its table is fitted to the model's vectors.

    Args:
        output: The model folder to write.
        teacher_tokens: The most tokens that the model runs on for the fit. By default 2,000,000. A larger corpus is
            sampled.
        dims: The numbers in a vector. By default 256, or all that the model has.
        vocabulary: The words and phrases that get rows of their own.
        stored_dtype: Stores the table in "f32", which is the default, "f16" or "int8".
        dtype: The type to compute in: "f32", "bf16" or "int8". By default the fastest for a fit or on a GPU, else f32.
    """
    return _core.static_model(locals())


@with_shared_arguments
def adapt(
    model: Source,
    corpus: Data | None = None,
    output: StrPath | None = None,
    *,
    tokenizer: Source | None = None,
    draft: bool = False,
    count: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    eval_data: Data | None = None,
    columns: Columns | None = None,
    script: str | Sequence[str] | None = None,
    join_marks: bool = False,
    multiple_of: int | None = None,
    init: str | None = None,
    donor: Source | None = None,
    lora_rank: int | None = None,
    train_modules: str | Sequence[str] | None = None,
    lr: float | None = None,
    rows_lr: float | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    grad_accum: int | None = None,
    retain: float | None = None,
    keep: Data | None = None,
    no_ngram_guide: bool = False,
    drills: float | None = None,
    prune: bool = False,
    checkpoint_activations: bool = False,
    allow_untrained_tokens: bool = False,
    save_every: int | None = None,
    save_minutes: float | None = None,
    text: str | None = None,
    dtype: str | None = None,
    stored_dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    seed: int | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Teaches a model a language: extends, trains, merges and checks it. Give `minutes` or `steps`.

    Args:
        corpus: The new language or domain. It is given as `train`'s data is. From {"source", "translation"} records an
            embedding model learns to give each translation its source's vector, and "before" and "after" have "found".
        output: The model folder to write, which is required. The work is kept beside it, in OUTPUT.run.
        tokenizer: A model whose tokenizer is taken, in place of learning tokens. `corpus` is then optional.
        draft: Makes a draft for that model, which the result learns from in place of the source.
        count: How many tokens to add. By default 2000, or for an embedding model as many as it can be taught.
        minutes: The time for the whole run.
        resume: Goes on from OUTPUT.run. With a larger budget, it trains longer.
        eval_data: Text to judge by. Each file of a list is scored apart, in the result's "others", and the first
            decides "before", "after" and "worse". By default the end of the corpus is held out, which speaks only for
            text like it.
        script: Learns only tokens in these Unicode scripts, such as "Greek".
        init: The name of the initialiser that new rows start from.
        donor: For the initialisers "omp" and "linear": a model that has the new tokens.
        lora_rank: LoRA's rank, where 0 trains the new rows alone. By default 32, or 0 for an embedding model.
        lr: LoRA's peak learning rate. By default it follows the size of the model's weights.
        rows_lr: That of the new rows. By default it follows the size of the table's values.
        batch_size: Sequences in one pass. By default 2; for an embedding model, 8 lines or 16 translations.
        seq_len: Tokens in a sequence. By default the model's context, up to 128.
        retain: The share of training that keeps what the model could do. By default 0.2.
        no_ngram_guide: Trains on the labels alone, without the corpus's own trigram counts.
        drills: The share of each text that is repeated after it, so that the model can still copy. By default 0.1.
        prune: Drops the tokens that neither the corpus nor the kept text uses.
        text: The sentence that the report tokenizes. By default one that is held out.
        dtype: The type to compute in: "f32", "bf16" or "int8". By default the fastest.
        stored_dtype: Stores the result as `merge` does with this `dtype`. By default as `merge` chooses.
    """
    return _core.adapt(locals())
