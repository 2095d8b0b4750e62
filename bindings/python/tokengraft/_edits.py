"""Plans changes of vocabulary, and saves and checks stored models."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from . import _core
from ._core import Codes, Tokenizer, VocabEdit
from ._described import with_shared_arguments
from ._model import Source
from ._types import Array, Columns, Files, StrPath

Axes: TypeAlias = Mapping[str, int | None]


@dataclass(frozen=True)
class Init:
    """How new rows start, where the initialiser's name alone is not enough.

    Args:
        method: The initialiser's name.
        epsilon: For "mvn": scales the covariance that rows are drawn with.
        seed: Seeds the rows that are drawn.
        donor: For "omp" and "linear": a model that has the new tokens.
        k: For "omp": the most old rows that make up a new one.
    """

    method: str = "auto"
    _: KW_ONLY
    epsilon: float = 1e-9
    seed: int = 0
    donor: Source | None = None
    k: int = 64


@with_shared_arguments
def add_tokens(
    base: Source,
    tokens: Sequence[str] = (),
    *,
    special: bool = False,
    single_word: bool = False,
    init: str | Init = "auto",
    multiple_of: int = 1,
    roles: Mapping[str, str] | None = None,
    renames: Mapping[str, str] | None = None,
    inside_words: bool = False,
    ranges: Sequence[tuple[str, int]] = (),
    descriptions: Mapping[str, str] | None = None,
    vectors: Array | None = None,
    codes: Codes | StrPath | None = None,
    chat_template: StrPath | None = None,
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> VocabEdit:
    """Plans new tokens.

    Args:
        renames: A reserved token to its new text. It keeps its id and its row.
        ranges: Blocks of numbered tokens, such as ("<a{}>", 8000). They follow `tokens`, also in `vectors`.
        descriptions: A token, which is added if need be, to a text from which its rows start.
        chat_template: A file with a chat template, a model that has one, or "chatml" for our own, which has tools.
            It is installed, with its markers.
    """
    return _core.add_tokens(locals())


@with_shared_arguments
def make_codes(vectors: Array | StrPath, *, levels: int = 3, size: int = 256, seed: int = 0) -> Codes:
    """Gives each vector a code of its own, by residual k-means. `add_tokens` takes the result as `codes`.

    Args:
        vectors: A row for each item: a tensor, an array, or the .npy or .safetensors file that `embed` wrote.
        levels: How many times to cluster what is left of the vectors. One more level numbers any collisions.
        size: The most clusters in a level.
    """
    return _core.make_codes(locals())


@with_shared_arguments
def resize(
    base: Source,
    rows: int | None = None,
    *,
    multiple_of: int = 1,
    init: str | Init = "auto",
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> VocabEdit:
    """Plans a table of another size, with the same tokenizer. Only padding can be cut.

    Args:
        rows: How many rows the table is to have.
    """
    return _core.resize(locals())


@with_shared_arguments
def extend(
    base: Source,
    corpus: Files = (),
    *,
    texts: Sequence[str] = (),
    columns: Columns | None = None,
    count: int = 2000,
    scripts: Sequence[str] = (),
    join_marks: bool = False,
    init: str | Init = "auto",
    multiple_of: int = 1,
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> VocabEdit:
    """Plans the new tokens that shorten a corpus most."""
    return _core.extend(locals())


@with_shared_arguments
def extend_savings(
    base: Source,
    corpus: Files = (),
    *,
    texts: Sequence[str] = (),
    columns: Columns | None = None,
    count: int = 2000,
    scripts: Sequence[str] = (),
    join_marks: bool = False,
    eval_data: Files | None = None,
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> list[dict[str, Any]]:
    """Gives the `token_stats` of held-out text, each with its "count" of new tokens, from 0 up to `count`.

    Args:
        eval_data: Files of text to measure on. By default a tenth of the corpus, which is then not learned from.
    """
    return _core.extend_savings(locals())


@with_shared_arguments
def token_stats(
    model: Source, corpus: Files = (), *, texts: Sequence[str] = (), columns: Columns | None = None
) -> dict[str, Any]:
    """Counts a text's "tokens", "words", "bytes", "tokens_per_word" and "unknown" tokens. It reads no weights."""
    return _core.token_stats(locals())


@with_shared_arguments
def prune(
    base: Source,
    corpus: Files = (),
    *,
    texts: Sequence[str] = (),
    columns: Columns | None = None,
    keep_ids: Sequence[int] | Array = (),
    size: int | None = None,
    scripts: Sequence[str] = (),
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> VocabEdit:
    """Plans a smaller vocabulary, which keeps the tokens that a corpus uses.

    Args:
        keep_ids: Tokens to keep in any case.
        size: The number of tokens to end with.
        scripts: Keeps the tokens of these Unicode scripts, such as "Latin".
    """
    return _core.prune(locals())


@with_shared_arguments
def transplant(
    base: Source,
    donor: Source,
    *,
    draft: bool = False,
    init: str | Init = "auto",
    multiple_of: int = 1,
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> VocabEdit:
    """Plans giving a model the tokenizer of another.

    Args:
        donor: The model whose tokenizer it gets.
        draft: Lets it draft for the donor: it takes the donor's count of rows, its framing and its end ids.
    """
    return _core.transplant(locals())


@with_shared_arguments
def distill(
    edit: VocabEdit,
    base: Source,
    corpus: Files = (),
    *,
    texts: Sequence[str] = (),
    columns: Columns | None = None,
    snippets: int = 1000,
    seed: int = 0,
    device: str = "cpu",
) -> VocabEdit:
    """Gives the edit with better input rows: they are trained to be read as their old pieces were.

    Args:
        snippets: The most stretches of the corpus to train on.
    """
    return _core.distill(locals())


@with_shared_arguments
def save(checkpoint: Source, folder: StrPath, *, force: bool = False, sync: bool = True, link: bool = False) -> None:
    """Streams a model to a folder, which appears whole or not at all.

    Args:
        checkpoint: What `apply` gave, or any other model. A Model's attached adapter is merged in.
        folder: The model folder to write. A model that came from a GGUF file may go to another, named OUT.gguf.
        sync: Flushes to disk before the folder appears.
        link: Hard-links the shards that did not change, in place of copying them.
    """
    _core.save(locals())


@with_shared_arguments
def doctor(
    model: Source,
    *,
    quick: bool = False,
    draft_for: Source | None = None,
    table: str | None = None,
    vocab_axis: Axes | None = None,
) -> list[dict[str, Any]]:
    """Checks a model, and gives what it finds, errors first.

    Args:
        quick: Checks only the tables' sizes and the special ids, and reads no weight.
        draft_for: Also checks that it can draft for this model, in llama.cpp and transformers.
    """
    return _core.doctor(locals())


@with_shared_arguments
def load_tokenizer(model: Source) -> Tokenizer:
    """A model's tokenizer, with its chat template. It reads no weights."""
    return _core.load_tokenizer(locals())
