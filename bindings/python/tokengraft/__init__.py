"""Change a language model's vocabulary, and train what the change needs."""

from . import _torch_check as _torch_check  # It loads LibTorch, so it comes first.

# isort: split
from . import _hub as _hub
from ._adapter import AdamW, Adapter
from ._build import VERSION as __version__
from ._commands import adapt, convert, embed, evaluate, merge, run, static_model, train
from ._core import Batch, Checkpoint, Codes, Pass, Tokenizer, TrainingData, VocabEdit
from ._edits import (
    Init,
    add_tokens,
    distill,
    doctor,
    extend,
    extend_savings,
    load_tokenizer,
    make_codes,
    prune,
    resize,
    save,
    token_stats,
    transplant,
)
from ._embedder import Embedder, contrastive_loss, cosent_loss, load_embedder
from ._errors import Error, TokengraftWarning
from ._in_place import add_tokens_in_place, apply, checkpoint_of
from ._llopa import (
    init_llopa_specials_with_mean,
    load_embedding_layer,
    load_llopa_specials,
    read_backbone_ref,
    save_embedding_layer,
    save_llopa_specials,
    write_backbone_ref,
)
from ._model import Beam, Model, load_model
from ._progress import show_progress
from ._teacher import Teacher, teacher_term
from ._training import BatchSource, LossTerm, Objective, Trainer, cross_entropy_term, kl_term
from ._types import StepReport

__all__ = [
    "AdamW",
    "Adapter",
    "Batch",
    "BatchSource",
    "Beam",
    "Checkpoint",
    "Codes",
    "Embedder",
    "Error",
    "Init",
    "LossTerm",
    "Model",
    "Objective",
    "Pass",
    "StepReport",
    "Teacher",
    "TokengraftWarning",
    "Tokenizer",
    "Trainer",
    "TrainingData",
    "VocabEdit",
    "__version__",
    "adapt",
    "add_tokens",
    "add_tokens_in_place",
    "apply",
    "checkpoint_of",
    "contrastive_loss",
    "convert",
    "cosent_loss",
    "cross_entropy_term",
    "distill",
    "doctor",
    "embed",
    "evaluate",
    "extend",
    "extend_savings",
    "init_llopa_specials_with_mean",
    "kl_term",
    "load_embedder",
    "load_embedding_layer",
    "load_llopa_specials",
    "load_model",
    "load_tokenizer",
    "make_codes",
    "merge",
    "prune",
    "read_backbone_ref",
    "resize",
    "run",
    "save",
    "save_embedding_layer",
    "save_llopa_specials",
    "show_progress",
    "static_model",
    "teacher_term",
    "token_stats",
    "train",
    "transplant",
    "write_backbone_ref",
]
