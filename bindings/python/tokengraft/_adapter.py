"""What trains on a frozen model, and its optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch

from . import _core
from ._described import repr_of, with_shared_arguments
from ._errors import Error
from ._types import StrPath

Item = TypeVar("Item")


class Listed(list[Item]):
    """A list, which can be read twice, that also answers `next(module.parameters())`."""

    def __next__(self) -> Item:
        if not self:
            raise StopIteration
        return self.pop(0)


class Adapter(torch.nn.Module):  # type: ignore[misc]
    """What trains on a frozen model: a module whose parameters are the very tensors that the model computes with.

    `Model.attach` makes one. It has the device and the dtype that the model needs, and cannot be moved or cast.
    """

    def __init__(self, _bound: _core.BoundAdapter) -> None:
        self._bound, mode = _bound, _bound.training
        super().__init__()
        for name, tensor in _bound.tensors() if _bound.can_train else ():
            *path, last = name.split(".")
            holder = self
            for step in path:
                holder = holder._modules.setdefault(step, torch.nn.Module())
            tensor.__class__ = torch.nn.Parameter  # A new Parameter would not get the model's gradients.
            holder.register_parameter(last, tensor)
        self.train(mode)

    @property
    def training(self) -> bool:
        """Whether dropout is on."""
        return bool(self._bound.training)

    @training.setter
    def training(self, mode: bool) -> None:
        self._bound.training = mode

    def named_parameters(self, *args: Any, **kwargs: Any) -> Listed[tuple[str, torch.Tensor]]:
        """As a module's, in a list."""
        self._bound.tensors()  # It refuses an Engram table that was left in its file.
        return Listed(super().named_parameters(*args, **kwargs))

    def parameters(self, *args: Any, **kwargs: Any) -> Listed[torch.Tensor]:
        """As a module's, in a list. Any optimiser takes them."""
        return Listed(super().parameters(*args, **kwargs))

    def _save_to_state_dict(self, *_: Any) -> None:
        self._bound.tensors()  # The same refusal. All parameters belong to submodules.

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, metadata: Any, *others: Any) -> None:
        if metadata.get("assign_to_params_buffers"):
            raise Error("The model computes with the adapter's own tensors, so load them without `assign`.")
        super()._load_from_state_dict(state, prefix, metadata, *others)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Adapter":
        for parameter in self.parameters():
            changed = fn(parameter.new_empty(0))
            if (changed.dtype, changed.device) != (parameter.dtype, parameter.device):
                raise Error("An adapter follows its model. Give `dtype` and `device` to load_model.")
        return super()._apply(fn, recurse)  # type: ignore[no-any-return]

    def save(self, folder: StrPath, *, force: bool = False) -> None:
        """Writes a folder that PEFT loads, or with Engram or LLoPA one that tokengraft loads.

        Args:
            folder: It may exist, and its other files stay.
            force: Replaces an adapter that is there.
        """
        self._bound.save(folder, force)

    def attach(self) -> None:
        """Makes it the adapter of passes that name none. The model must have no other."""
        self._bound.set_attached(True)

    def detach(self) -> None:
        """Undoes that. A pass can still name it."""
        self._bound.set_attached(False)

    def __repr__(self) -> str:
        values = sum(map(torch.numel, self.parameters())) if self._bound.can_train else 0
        return repr_of("Adapter", self._bound.parts | {"trained_values": values})


MODULES: WeakValueDictionary[int, Adapter] = WeakValueDictionary()


def adapter_of(bound: _core.BoundAdapter) -> Adapter:
    """The one module of that adapter."""
    return MODULES.get(bound.address) or MODULES.setdefault(bound.address, Adapter(bound))


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """The optimiser that `train` uses, for any adapter. It updates only the rows of an Engram table that were read.

    PyTorch's schedulers work with it: as they change `lr`, the other rates follow in proportion.
    """

    @with_shared_arguments
    def __init__(
        self,
        adapter: Adapter,
        lr: float = 5e-4,
        *,
        rows_lr: float | None = None,
        modules_lr: float | None = None,
        engram_lr: float | None = None,
        weight_decay: float = 0.0,
        clip: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        """Makes the optimiser, and clears the adapter's gradients.

        Args:
            adapter: The adapter itself, not its parameters.
            lr: The learning rate of LoRA, norms, biases and LLoPA's specials.
            clip: The largest norm of all gradients together. 0 clips nothing.
            betas: How slowly the means of the gradient and of its square change.
            eps: Is added to the root of the latter.
        """
        if not (lr > 0 and clip >= 0):
            raise Error("`lr` must be above 0, and `clip` 0 or more.")
        self._bound, self._lr = _core.AdamW(dict(locals())), lr
        super().__init__(adapter.parameters(), {"lr": lr, "clip": clip})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Refuses a second group.

        Args:
            param_group: Give parameters of your own to an optimiser of their own.
        """
        if self.param_groups:
            raise Error("This optimiser trains one adapter. Give other parameters to another optimiser.")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients.

        Args:
            set_to_none: Changes nothing, as the gradients' memory is always used again.
        """
        self._bound.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Makes one update.

        Args:
            closure: Computes the loss and its gradients first. Its result is returned.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        lr, clip = self.param_groups[0]["lr"], self.param_groups[0]["clip"]
        self._bound.step(lr / self._lr, clip / max(clip, self._bound.gradient_norm()) if clip else 1)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """What is needed to go on, beside the adapter's own `state_dict`."""
        return {**super().state_dict(), "moments": self._bound.moments()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes on from a state.

        Args:
            state_dict: Of an optimiser with the same arguments, on an adapter of the same shape.
        """
        self._bound.set_moments(state_dict.get("moments", {}))
        super().load_state_dict(state_dict)
