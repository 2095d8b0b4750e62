"""A loaded model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch

from . import _core, _json
from ._core import Adapter, Batch, Checkpoint, Pass, TrainingData
from ._types import Data, Example, StrPath, files_and_examples

Ids: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | torch.Tensor
"""One document, or many: lists of any lengths, or the rows of a tensor."""
Prompt: TypeAlias = Sequence[int] | torch.Tensor | Sequence[Example] | Example
"""Ids, text, messages or a record."""
Choice = Adapter | Literal["attached"] | None
"""The adapter that a pass goes through. None is the model alone."""


def prompt_of(prompt: Prompt) -> list[int] | str:
    """Ids, or a record's JSON."""
    if isinstance(prompt, str):
        return _json.dumps({"text": prompt})
    is_record = isinstance(prompt, Mapping) or any(isinstance(item, Mapping) for item in prompt)
    return _json.dumps(prompt) if is_record else torch.as_tensor(prompt).tolist()


def shaped_like(values: torch.Tensor, ids: Ids | Batch, mask: Ids | None) -> torch.Tensor:
    """Packed values, put back where their tokens stood in `ids`, with zeros for padding."""
    if isinstance(ids, Batch):
        return values
    rows: list[Any] = [torch.as_tensor(row) for row in (ids if mask is None else mask)]
    if mask is None:
        rows = [torch.ones_like(row) for row in rows]
    kept = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True) if rows[0].dim() else torch.stack(rows)
    padded = values.new_zeros(*kept.shape, *values.shape[1:])
    padded[kept.bool()] = values
    return padded


class Model:
    """A frozen decoder. Its results carry gradients to an adapter. See load_model."""

    def __init__(self, loaded: _core.LoadedModel) -> None:
        self._loaded = loaded

    @property
    def loaded_adapter(self) -> Adapter | None:
        """The one that load_model was given."""
        return self._loaded.loaded_adapter

    def forward(self, batch: Batch, *, adapter: Choice = "attached", checkpoint_activations: bool = False) -> Pass:
        """Runs the model. The result gives hidden states, logits and losses."""
        return self._loaded.forward(batch, adapter, checkpoint_activations)

    def _run(self, ids: Ids | Batch, labels: Ids | None, attention_mask: Ids | None, adapter: Choice) -> Pass:
        if not isinstance(ids, Batch):
            return self.forward(Batch(ids, labels, attention_mask=attention_mask), adapter=adapter)
        if labels is not None or attention_mask is not None:
            raise TypeError("A Batch has its own labels, and no padding.")
        return self.forward(ids, adapter=adapter)

    def hidden(
        self, ids: Ids | Batch, *, attention_mask: Ids | None = None, adapter: Choice = "attached"
    ) -> torch.Tensor:
        """The last states: [T, d] for one document or a Batch, and [B, T, d] for many, with zeros for padding."""
        return shaped_like(self._run(ids, None, attention_mask, adapter).hidden, ids, attention_mask)

    def logits(
        self, ids: Ids | Batch, *, attention_mask: Ids | None = None, adapter: Choice = "attached"
    ) -> torch.Tensor:
        """Shaped as `hidden` is."""
        return shaped_like(self._run(ids, None, attention_mask, adapter).logits(), ids, attention_mask)

    def loss(
        self,
        documents: Ids | Batch,
        labels: Ids | None = None,
        *,
        attention_mask: Ids | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
        adapter: Choice = "attached",
    ) -> torch.Tensor:
        """Cross-entropy. `labels` are as transformers takes them: not shifted, and -100 where nothing is scored.

        By default every token but a document's first is scored. With "none", each token has the loss of the next one.
        """
        losses = self._run(documents, labels, attention_mask, adapter).cross_entropy(reduction)
        return shaped_like(losses, documents, attention_mask) if reduction == "none" else losses

    def batch(self, examples: Iterable[Example]) -> Batch:
        """Texts, chats or other records, tokenized and labelled as `train` does. LLoPA needs its input in this form."""
        return self._loaded.batch(examples)

    def data(
        self,
        data: Data,
        *,
        seq_len: int | None = None,
        max_len: int | None = None,
        mix: Sequence[float] = (),
        columns: Mapping[str, str] | None = None,
        seed: int = 0,
    ) -> TrainingData:
        """Files or examples, tokenized and packed into sequences, for a Trainer or a loop of your own."""
        return _core.read_data(self._loaded, *files_and_examples(data), locals() | {"columns": dict(columns or {})})

    def generate(
        self,
        ids: Prompt,
        *,
        steps: int = 64,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        adapter: Choice = "attached",
    ) -> list[int]:
        """Continues ids, or answers messages or a record. Gives the new ids, with the end id if one stopped it."""
        return self._loaded.generate([prompt_of(ids)], locals() | {"batch_size": 1})[0]

    def generate_all(
        self,
        prompts: Iterable[Prompt],
        *,
        batch_size: int = 32,
        steps: int = 64,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        adapter: Choice = "attached",
    ) -> list[list[int]]:
        """What `generate` gives for each prompt, `batch_size` at a time. A repeated prompt gets the next seed."""
        return self._loaded.generate(list(map(prompt_of, prompts)), locals())

    def attach(
        self,
        *,
        rows: Sequence[int] = (),
        all_rows: bool = False,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        lora_dropout: float = 0.0,
        lora_targets: Sequence[str] = (),
        rslora: bool = False,
        engram_layers: Sequence[int] = (),
        engram_orders: Sequence[int] | None = None,
        engram_heads: int | None = None,
        engram_rows: int | None = None,
        engram_width: int | None = None,
        lower_k: int | None = None,
        system_prefill: str | None = None,
        specials: int | None = None,
        seed: int = 0,
    ) -> Adapter:
        """A new adapter of token rows, LoRA, Engram and LLoPA in any mix, for every pass that names no other."""
        return self._loaded.attach(locals())


def load_model(
    base: Checkpoint | StrPath,
    *,
    adapter: StrPath | None = None,
    dtype: str | None = None,
    device: str = "cpu",
    low_memory: bool = False,
    engram_on_host: bool = False,
    ops: str = "tuned",
    weights: str | None = None,
    lower_k: int | None = None,
    system_prefill: str | None = None,
    foreign_specials: str | None = None,
) -> Model:
    """Loads a model to run, with a stored adapter of any kind attached. The options are those of `generate`'s flags."""
    return Model(_core.LoadedModel(base, locals()))
