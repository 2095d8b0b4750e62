import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from torch import Tensor

from ._types import StepReport

_Path: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = Checkpoint | _Path
_Ids: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | Tensor
_Reduction: TypeAlias = Literal["mean", "sum", "none"]
_Files: TypeAlias = _Path | Sequence[_Path]

class Checkpoint:
    """Named lazy tensors and the files that travel with them. Nothing ever writes to its source."""

    @staticmethod
    def open(
        source: _Path,
        *,
        weights: bool = True,
        stock_architecture: bool = False,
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
    def render_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: dict[str, Any] | None = None,
    ) -> str:
        """The text that the chat template makes of the messages. `variables` are whatever else it reads."""
    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: dict[str, Any] | None = None,
    ) -> list[int]:
        """The ids of that text. A token that frames turns is plain text inside a message."""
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
    """What trains on a frozen model."""

    def parameters(self) -> list[Tensor]:
        """The very tensors that the model computes with, for an optimiser."""
    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The same, with their names. Those named engram.N.table have sparse gradients."""
    def save(self, folder: _Path, *, force: bool = False) -> None:
        """Writes a folder that PEFT, or for Engram and LLoPA tokengraft, loads."""
    def train(self, mode: bool = True) -> None: ...
    def eval(self) -> None: ...
    def attach(self) -> None:
        """Makes it the adapter of passes that name none."""
    def detach(self) -> None:
        """Undoes that. A pass can still name it."""

class Batch:
    """Documents to score, packed end to end with no padding."""

    def __init__(self, ids: _Ids, labels: _Ids | None = None, *, attention_mask: _Ids | None = None) -> None:
        """`labels` are as transformers takes them: not shifted, and -100 where nothing is scored."""
    @property
    def ids(self) -> Tensor: ...
    @property
    def positions(self) -> Tensor: ...
    @property
    def lengths(self) -> list[int]: ...
    @property
    def labels(self) -> Tensor:
        """Already shifted: the id that should come after each token, or -100."""
    @property
    def items(self) -> list[int]:
        """In a Trainer, the numbers that its source was asked for."""
    @property
    def label_count(self) -> int: ...

class Pass:
    """One run of a model over a batch. It remembers its adapter."""

    @property
    def batch(self) -> Batch: ...
    @property
    def hidden(self) -> Tensor: ...
    def logits(self) -> Tensor: ...
    def without_adapter(self) -> Pass:
        """The same batch through the model alone, with no gradient."""
    def cross_entropy(self, reduction: _Reduction = "mean") -> Tensor: ...
    def kl_divergence(
        self,
        teacher: Pass,
        reduction: _Reduction = "mean",
        *,
        temperature: float = 1.0,
        unknown_ids: Sequence[int] = (),
    ) -> Tensor:
        """KL(teacher || self) where there is a label. `unknown_ids` are left out of the teacher's softmax."""

class TrainingData:
    """Data, tokenized once and packed into sequences. See Model.data."""

    def __len__(self) -> int: ...
    def batch(self, sequences: Sequence[int]) -> Batch: ...
    def order(self, epoch: int) -> list[int]: ...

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
    scripts: Sequence[str] = (),
) -> VocabEdit: ...
def contrastive_loss(anchors: Tensor, candidates: Tensor, *, scale: float = 20.0) -> Tensor: ...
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

# For the package's own modules.

class Role(enum.Enum):
    input = ...
    head = ...
    bias = ...
    other = ...
    compressed_ids = ...

class LoadedEmbedder:
    def __init__(self, base: _Source, options: dict[str, Any], /) -> None: ...
    @property
    def dims(self) -> int: ...
    @property
    def model(self) -> LoadedModel: ...
    def embed(self, texts: Sequence[str], /) -> tuple[Tensor, int]: ...
    def forward(self, texts: Sequence[str], chunk_tokens: int, /) -> Tensor: ...

class LoadedModel:
    def __init__(self, base: _Source, options: dict[str, Any], /) -> None: ...
    loaded_adapter: Adapter | None
    def attach(self, options: dict[str, Any], /) -> Adapter: ...
    def generate(self, prompts: list[list[int] | str], options: dict[str, Any], /) -> list[list[int]]: ...
    def batch(self, examples: Any, /) -> Batch: ...
    def forward(self, batch: Batch, adapter: Adapter | str | None, checkpoint_activations: bool, /) -> Pass: ...

class Trainer:
    def __init__(self, adapter: Adapter, objectives: list[Any], options: dict[str, Any], /) -> None: ...
    def done(self) -> bool: ...
    def step(self) -> StepReport: ...
    def validate(self, data: Any, /) -> float: ...
    def save_state(self, file: _Path, force: bool, /) -> None: ...
    def restore(self, file: _Path, /) -> None: ...

class LiveTable:
    def __init__(self, tensor: Tensor, role: Role, axis: int, /) -> None: ...
    tensor: Tensor
    role: Role
    axis: int

def checkpoint_of(tensors: Mapping[str, Tensor], files: Mapping[str, bytes], /) -> Checkpoint: ...
def planned_files_of(edit: VocabEdit, /) -> dict[str, bytes]: ...
def read_data(
    model: LoadedModel, paths: Sequence[_Path], examples: Any, options: dict[str, Any], /
) -> TrainingData: ...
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
def own_tables(own: LoadedModel | Adapter, /) -> list[LiveTable]: ...
def own_specials(own: LoadedModel | Adapter, /) -> list[Tensor]: ...
def save_own_embeddings(own: LoadedModel | Adapter, folder: _Path, lm_head: bool, /) -> None: ...
def load_own_embeddings(own: LoadedModel | Adapter, folder: _Path, /) -> bool: ...
def save_specials(specials: Sequence[Tensor], folder: _Path, /) -> bool: ...
def load_specials(specials: Sequence[Tensor], folder: _Path, /) -> bool: ...
def init_specials(specials: Sequence[Tensor], table: Tensor, seed: int, /) -> bool: ...
def run_command(
    name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], extras: dict[str, Any], /
) -> dict[str, Any]: ...
def run_program(arguments: Sequence[bytes], group_name: Callable[[str], str] | None, /) -> int: ...
