"""A loaded model."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import torch

from . import _core, _json
from ._adapter import Adapter, adapter_of
from ._core import Batch, Checkpoint, Pass, Tokenizer, TrainingData
from ._described import repr_of, with_shared_arguments
from ._types import Array, Columns, Data, Example, StrPath, items_of, tensor_of

Ids: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | Array
"""One document, or many: lists of any lengths, or the rows of a tensor."""
Prompt: TypeAlias = str | Sequence[int] | Array | Sequence[Example] | Example
"""Ids, text, messages or a record."""
Choice = Adapter | Literal["attached"] | None
"""The adapter that a pass goes through. None is the model alone."""
Allowed: TypeAlias = Callable[[int, list[int]], Iterable[int] | Array]
"""From a prompt's number and its reply so far, to the ids that may come next."""


class Beam(NamedTuple):
    """One reply of a beam search.

    Args:
        ids: With the end id, if one stopped it.
        text: Without the end token. None if the model has no tokenizer.
        score: Its log-probability, over its length to the power `length_penalty`.
    """

    ids: list[int]
    text: str | None
    score: float


def allowed_ids(given: Any) -> list[int]:
    """What a rule returned. A mask is refused, as its values would pass for the ids 0 and 1."""
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, Iterable):
        raise TypeError(f"`allowed` must return the ids that may come next, but returned {values!r}.")
    ids = list(values)
    if bool in map(type, ids):
        raise TypeError("`allowed` must return ids, not a mask.")
    return list(map(operator.index, ids))


def with_constraint(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with `cycle` as first and last ids, and with an `allowed` that gives a list."""
    cycle, allowed = given["cycle"], given["allowed"]
    if cycle is not None and not all(isinstance(each, range) and each.step == 1 for each in cycle):
        raise TypeError(f"Cannot take {cycle!r} as cycle. Give ranges, as in [range(100, 200), range(200, 300)].")
    if allowed is not None and not callable(allowed):
        raise TypeError("`allowed` is a function. To allow the same ids at every step, give `lambda *_: ids`.")
    return given | {
        "cycle": None if cycle is None else [(each.start, each.stop - 1) for each in cycle],
        "allowed": None if allowed is None else lambda *place: allowed_ids(allowed(*place)),
    }


def prompt_of(prompt: Prompt) -> list[int] | str:
    """Ids, or a record's JSON."""
    if isinstance(prompt, str):
        return _json.dumps({"text": prompt})
    is_record = isinstance(prompt, Mapping) or any(isinstance(item, Mapping) for item in prompt)
    return _json.dumps(prompt) if is_record else tensor_of(prompt).tolist()


def shaped_like(values: torch.Tensor, ids: Ids | Batch, mask: Ids | None) -> torch.Tensor:
    """Packed values, put back where their tokens stood in `ids`, with zeros for padding."""
    if isinstance(ids, Batch):
        return values
    rows: list[Any] = [tensor_of(row) for row in (ids if mask is None else mask)]
    if mask is None:
        rows = [torch.ones_like(row) for row in rows]
    kept = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True) if rows[0].dim() else torch.stack(rows)
    padded = values.new_zeros(*kept.shape, *values.shape[1:])
    padded[kept.bool()] = values
    return padded


class Model:
    """A frozen decoder. Its results carry gradients to an adapter. See load_model."""

    def __init__(self, _bound: _core.LoadedModel) -> None:
        self._bound = _bound
        self._loaded_adapter = _bound.adapter

    def __repr__(self) -> str:
        return repr_of("Model", self._bound.facts | {"adapter": self.adapter})

    @property
    def adapter(self) -> Adapter | None:
        """The one that is attached now."""
        return adapter_of(bound) if (bound := self._bound.adapter) else None

    @property
    def loaded_adapter(self) -> Adapter | None:
        """The one that load_model was given, attached or not."""
        return adapter_of(self._loaded_adapter) if self._loaded_adapter else None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Its own, with any tokens that its loaded adapter brought."""
        return _core.load_tokenizer({"model": self})

    @with_shared_arguments
    def forward(self, batch: Batch, *, adapter: Choice = "attached", checkpoint_activations: bool = False) -> Pass:
        """Runs the model. The result gives hidden states, logits and losses.

        Args:
            batch: From `Model.batch`, a TrainingData or `Batch(ids)`.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        return self._bound.forward(locals())

    def _run(self, ids: Ids | Batch, labels: Ids | None, attention_mask: Ids | None, adapter: Choice) -> Pass:
        if not isinstance(ids, Batch):
            return self.forward(Batch(ids, labels, attention_mask=attention_mask), adapter=adapter)
        if labels is not None or attention_mask is not None:
            raise TypeError("A Batch has its own labels, and no padding.")
        return self.forward(ids, adapter=adapter)

    @with_shared_arguments
    def hidden(
        self, ids: Ids | Batch, *, attention_mask: Ids | None = None, adapter: Choice = "attached"
    ) -> torch.Tensor:
        """The last states: [T, d] for one document or a Batch, and [B, T, d] for many, with zeros for padding.

        Args:
            ids: One document or many, as lists, an array or a tensor, or a Batch.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        return shaped_like(self._run(ids, None, attention_mask, adapter).hidden, ids, attention_mask)

    @with_shared_arguments
    def logits(
        self, ids: Ids | Batch, *, attention_mask: Ids | None = None, adapter: Choice = "attached"
    ) -> torch.Tensor:
        """The logits: [T, V] for one document or a Batch, and [B, T, V] for many, with zeros for padding.

        Args:
            ids: One document or many, as lists, an array or a tensor, or a Batch.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        return shaped_like(self._run(ids, None, attention_mask, adapter).logits(), ids, attention_mask)

    @with_shared_arguments
    def loss(
        self,
        documents: Ids | Batch,
        labels: Ids | None = None,
        *,
        attention_mask: Ids | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
        adapter: Choice = "attached",
    ) -> torch.Tensor:
        """The cross-entropy. It never holds all the logits.

        Args:
            documents: The ids of one or many, as lists, an array or a tensor, or a Batch.
            labels: As transformers takes them: not shifted, and -100 where nothing is scored. By default every token
                but a document's first is scored.
            reduction: "mean", "sum", or "none", which gives each token the loss of the next one.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        losses = self._run(documents, labels, attention_mask, adapter).cross_entropy(reduction)
        return shaped_like(losses, documents, attention_mask) if reduction == "none" else losses

    @with_shared_arguments
    def batch(self, examples: Iterable[Example], *, columns: Columns | None = None) -> Batch:
        """Tokenizes and labels records as `train` does. LLoPA needs its input in this form.

        Args:
            examples: Records such as {"text": ...} or {"messages": ...}.
        """
        return self._bound.batch(locals())

    @with_shared_arguments
    def data(
        self,
        data: Data,
        *,
        seq_len: int | None = None,
        max_len: int | None = None,
        mix: Sequence[float] = (),
        columns: Columns | None = None,
        seed: int = 0,
    ) -> TrainingData:
        """Files or examples, tokenized and packed into sequences, for a Trainer or a loop of your own."""
        return _core.read_data(self._bound, locals())

    @overload
    def generate(self, ids: Prompt, *, as_text: Literal[True], **options: Any) -> str: ...
    @overload
    def generate(self, ids: Prompt, *, as_text: Literal[False] = False, **options: Any) -> list[int]: ...
    @with_shared_arguments  # type: ignore[misc]
    def generate(
        self,
        ids: Prompt,
        *,
        as_text: bool = False,
        steps: int | None = None,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        choices: StrPath | Sequence[str] | None = None,
        cycle: Sequence[range] | None = None,
        allowed: Allowed | None = None,
        adapter: Choice = "attached",
    ) -> list[int] | str:
        """Continues a prompt. Gives the new ids, with the end id if one stopped it.

        Args:
            ids: The prompt: ids or a text to continue, or messages or a record to answer.
            steps: The most tokens to add. By default 64, or as many as a choice needs.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        return self._bound.generate([prompt_of(ids)], with_constraint(locals()))[0]

    @overload
    def generate_all(self, prompts: Iterable[Prompt], *, as_text: Literal[True], **options: Any) -> list[str]: ...
    @overload
    def generate_all(
        self, prompts: Iterable[Prompt], *, as_text: Literal[False] = False, **options: Any
    ) -> list[list[int]]: ...
    @with_shared_arguments  # type: ignore[misc]
    def generate_all(
        self,
        prompts: Iterable[Prompt],
        *,
        as_text: bool = False,
        batch_size: int = 32,
        steps: int | None = None,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        choices: StrPath | Sequence[str] | None = None,
        cycle: Sequence[range] | None = None,
        allowed: Allowed | None = None,
        adapter: Choice = "attached",
    ) -> Sequence[list[int] | str]:
        """What `generate` gives for each prompt, but faster.

        Args:
            prompts: Each is as in `generate`. One that comes again gets the next seed.
            batch_size: How many run in one pass.
            steps: The most tokens to add to each. By default 64, or as many as a choice needs.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        return self._bound.generate(list(map(prompt_of, items_of(prompts))), with_constraint(locals()))

    @with_shared_arguments
    def search_beams(
        self,
        prompts: Iterable[Prompt],
        beams: int,
        *,
        batch_size: int = 32,
        steps: int | None = None,
        length_penalty: float = 1.0,
        early_stopping: bool = False,
        choices: StrPath | Sequence[str] | None = None,
        cycle: Sequence[range] | None = None,
        allowed: Allowed | None = None,
        adapter: Choice = "attached",
    ) -> list[list[Beam]]:
        """The likeliest replies to each prompt, best first, as transformers' beam search finds and scores them.

        Args:
            prompts: Each is as in `generate`.
            beams: How many replies to find. There are fewer if no more are allowed.
            batch_size: How many prompts run in one pass, each with all its beams.
            steps: The most tokens in a reply. By default 64, or as many as a choice needs.
            early_stopping: Ends a search as soon as `beams` replies have ended.
            adapter: Another Adapter to run with, or None for the model alone.
        """
        found = self._bound.search_beams(list(map(prompt_of, items_of(prompts))), with_constraint(locals()))
        return [[Beam(*beam) for beam in own] for own in found]

    @with_shared_arguments
    def attach(
        self,
        *,
        rows: Sequence[int] | Array = (),
        all_rows: bool = False,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        lora_dropout: float = 0.0,
        lora_targets: Sequence[str] = (),
        rslora: bool = False,
        dora: bool = False,
        train_modules: str | Sequence[str] = (),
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
        """A new adapter of token rows, LoRA, modules, Engram and LLoPA in any mix, for passes that name no other.

        Args:
            rows: The ids of the tokens whose rows train, such as an edit's `new_ids`.
            all_rows: Trains whole tables.
        """
        return adapter_of(self._bound.attach(locals()))


Source: TypeAlias = StrPath | Checkpoint | Model
"""A model: a path or a Hugging Face name, a Checkpoint, or a Model with the adapter that is attached to it."""


@with_shared_arguments
def load_model(
    base: Source,
    *,
    adapter: Adapter | StrPath | None = None,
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
    """Loads a model to run or to train. An adapter that is given is copied, and the copy is attached.

    Args:
        low_memory: Leaves Engram tables in their file, and reads only the rows that are used. They cannot train.
    """
    return Model(_core.LoadedModel(locals()))
