import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from torch import Tensor

_Path: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = Checkpoint | _Path
_Files: TypeAlias = _Path | Sequence[_Path]

class Checkpoint:
    """Named lazy tensors and the files that travel with them. Nothing ever writes to its source."""

    @staticmethod
    def open(
        source: _Path,
        *,
        weights: bool = True,
        vocab: _Path | None = None,
        blzt_variant: str | None = None,
        blzt_grouping: str = "blocks",
    ) -> Checkpoint:
        """Opens a folder, a file or a Hugging Face name, reading headers only."""
    @property
    def name(self) -> str: ...
    @property
    def path(self) -> Path: ...
    @property
    def shapes(self) -> dict[str, list[int]]: ...
    @property
    def new_ids(self) -> list[int]:
        """Those that edits have added since it was last trained."""
    def tensor(self, name: str) -> Tensor:
        """Mapped from its file where it can be. Writes to it never reach the file."""
    def config(self, file: str = "config.json") -> dict[str, Any]: ...
    def inspect(self) -> dict[str, Any]: ...

class Tokenizer:
    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]: ...
    def encode_batch(self, texts: Sequence[str], *, add_special_tokens: bool = True) -> list[list[int]]: ...
    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = False) -> str: ...
    def id_of(self, token: str) -> int | None: ...
    def token_of(self, id: int) -> str | None: ...
    def __len__(self) -> int: ...

class Init:
    """How new rows start, where the method's name alone is not enough."""

    def __init__(
        self, method: str = "auto", *, epsilon: float = 1e-9, seed: int = 0, donor: _Source | None = None, k: int = 64
    ) -> None: ...

class VocabEdit:
    """A planned change of vocabulary. `apply` carries it out."""

    @property
    def old_rows(self) -> int: ...
    @property
    def new_rows(self) -> int: ...
    @property
    def new_ids(self) -> list[int]:
        """The ids to train."""
    @property
    def old_to_new(self) -> list[int]:
        """-1 for a row that is dropped or made anew."""
    @property
    def added(self) -> dict[str, int]: ...
    @property
    def existing(self) -> dict[str, int]: ...

class Adapter:
    def parameters(self) -> list[Tensor]:
        """The very tensors that the model computes with, for an optimiser."""
    def save(self, folder: _Path, *, force: bool = False) -> None:
        """Writes a folder that PEFT loads."""
    def detach(self) -> None: ...

class Model:
    """A frozen decoder. Its results carry gradients to an attached adapter."""

    def hidden(self, ids: Sequence[int]) -> Tensor: ...
    def logits(self, ids: Sequence[int]) -> Tensor: ...
    def loss(self, documents: Sequence[Sequence[int]]) -> Tensor:
        """The mean cross-entropy of every token but each document's first."""
    def generate(
        self,
        ids: Sequence[int],
        *,
        steps: int = 64,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> list[int]:
        """The continuation, with the end id if one stopped it."""
    def attach(
        self,
        *,
        rows: Sequence[int] = (),
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        lora_targets: Sequence[str] = (),
        seed: int = 0,
    ) -> Adapter: ...

def add_tokens(
    base: _Source,
    tokens: Sequence[str] = (),
    *,
    special: bool = False,
    single_word: bool = False,
    init: str | Init = "auto",
    multiple_of: int = 1,
    roles: Mapping[str, str] = ...,
    renames: Mapping[str, str] = ...,
    inside_words: bool = False,
    ranges: Sequence[tuple[str, int]] = (),
    descriptions: Mapping[str, str] = ...,
    vectors: Tensor | None = None,
    chat_template: _Path | None = None,
) -> VocabEdit:
    """`ranges` are such as ("<a{}>", 8000). `vectors` has a row for each of `tokens` and of the ranges' tokens."""

def resize(base: _Source, rows: int | None = None, *, multiple_of: int = 1, init: str | Init = "auto") -> VocabEdit: ...
def extend(
    base: _Source,
    corpus: _Files = (),
    *,
    texts: Sequence[str] = (),
    count: int = 2000,
    scripts: Sequence[str] = (),
    init: str | Init = "auto",
    multiple_of: int = 1,
) -> VocabEdit:
    """Learns from the files of `corpus` and the documents of `texts`."""

def prune(
    base: _Source,
    corpus: _Files = (),
    *,
    texts: Sequence[str] = (),
    keep_ids: Sequence[int] = (),
    size: int | None = None,
) -> VocabEdit: ...
def transplant(base: _Source, donor: _Source, *, init: str | Init = "auto", multiple_of: int = 1) -> VocabEdit: ...
def distill(
    edit: VocabEdit,
    base: _Source,
    corpus: _Files = (),
    *,
    texts: Sequence[str] = (),
    snippets: int = 1000,
    seed: int = 0,
    device: str = "cpu",
) -> VocabEdit:
    """`edit`, with its new input rows trained to be read as their old pieces were."""

def apply(edit: VocabEdit, base: _Source) -> Checkpoint: ...
def save(
    checkpoint: Checkpoint, folder: _Path, *, force: bool = False, sync: bool = True, link: bool = False
) -> None: ...
def doctor(model: _Source, *, quick: bool = False) -> list[dict[str, Any]]: ...
def load_tokenizer(model: _Source) -> Tokenizer: ...
def load_model(
    base: _Source, *, adapter: _Path | None = None, dtype: str = "f32", device: str = "cpu", low_memory: bool = False
) -> Model: ...

# For the package's own modules.

class Role(enum.Enum):
    input = ...
    head = ...
    bias = ...
    other = ...
    compressed_ids = ...

class LiveTable:
    def __init__(self, tensor: Tensor, role: Role, axis: int, /) -> None: ...
    tensor: Tensor
    role: Role
    axis: int

def checkpoint_of(tensors: Mapping[str, Tensor], files: Mapping[str, bytes], /) -> Checkpoint: ...
def files_of(checkpoint: Checkpoint, /) -> dict[str, bytes]: ...
def find_tables(checkpoint: Checkpoint, input: str, axes: Mapping[str, int], /) -> list[tuple[str, Role, int]]: ...
def add_tokens_live(
    base: Checkpoint,
    input: str,
    axes: Mapping[str, int],
    tokens: Sequence[str],
    special: bool,
    single_word: bool,
    init: Init,
    multiple_of: int,
    roles: Mapping[str, str],
    inside_words: bool,
    vectors: Tensor | None,
    /,
) -> VocabEdit: ...
def apply_live(edit: VocabEdit, tables: Sequence[LiveTable], /) -> None: ...
def write_backbone(folder: _Path, name: str, /) -> None: ...
def read_backbone(folder: _Path, /) -> str | None: ...
def save_embeddings(tables: Sequence[LiveTable], folder: _Path, lm_head: bool, /) -> None: ...
def load_embeddings(tables: Sequence[LiveTable], folder: _Path, /) -> bool: ...
def save_specials(specials: Sequence[Tensor], folder: _Path, /) -> bool: ...
def load_specials(specials: Sequence[Tensor], folder: _Path, /) -> bool: ...
def init_specials(specials: Sequence[Tensor], table: Tensor, seed: int, /) -> bool: ...
def run_command(
    name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], group_name: Callable[[str], str] | None, /
) -> dict[str, Any]: ...
def run_program(arguments: Sequence[bytes], group_name: Callable[[str], str] | None, /) -> int: ...
