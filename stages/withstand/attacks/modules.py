"""Any `torch.nn.Module`, as the classifier of flat inputs that attacks and the referee work with."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor, nn

from withstand.attacks.losses import Classifier
from withstand.errors import InputError
from withstand.layers import Pullback
from withstand.network import Network, shapes_agree

DRAWS = 32  # a model with random outputs is judged by its mean output over this many
_CALL_VALUES = 2**21  # input values in one call, such as 14 colour images of 224 pixels a side
_LARGEST = 1e20  # stands in for an infinite output, such as the log of a zero probability


@contextmanager
def borrowed(module: nn.Module, seed: int) -> Iterator[None]:
    """Evaluation mode, and a seeded global generator for random models. Both are put back afterwards."""
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            with suppress(NotImplementedError):  # an exported program keeps the mode that it was exported in
                module.eval()
            yield
    finally:
        for part, mode in modes:
            part.training = mode


def on_device(module: nn.Module, device: str) -> nn.Module:
    """The module itself if it is there already, else a copy. One made in inference mode is copied too."""
    wanted = torch.empty(0, device=device).device
    tensors = chain(module.parameters(), module.buffers())
    there = all(tensor.device == wanted and not tensor.is_inference() for tensor in tensors)
    return module if there else copy.deepcopy(module).to(wanted)


@dataclass(frozen=True)
class Opaque:
    """A model known only by its outputs and by autograd, averaged over `draws` calls."""

    call: Callable[[Tensor], Tensor]
    shape: Sequence[int]
    dtype: torch.dtype = torch.float32
    draws: int = 1

    def _once(self, x: Tensor) -> Tensor:
        if len(x) == 1:  # on which a bare squeeze() loses the batch axis
            return self._once(x.repeat(2, 1))[:1]
        # The copy protects `x` from a model that normalises in place.
        output = self.call(x.to(self.dtype, copy=True).reshape(len(x), *self.shape))
        output = getattr(output, "logits", output)
        if not isinstance(output, Tensor) or output.shape[:1] != x.shape[:1] or output[0].squeeze().ndim > 1:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"the model must return a row of logits for each input, but returned {found}")
        return output.reshape(len(x), -1).float().clamp(-_LARGEST, _LARGEST)

    def rows_at_once(self) -> int:
        return max(2, _CALL_VALUES // (math.prod(self.shape) * self.draws))

    def logits(self, x: Tensor) -> Tensor:
        if len(x) > self.rows_at_once():
            return torch.cat([self.logits(part) for part in x.split(self.rows_at_once())])
        if self.draws == 1:
            return self._once(x)
        return torch.stack([self._once(x) for _ in range(self.draws)]).mean(0)

    def raw_linearise(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor | None]]:
        """Like `linearise`, but the gradient may be NaN, or None if autograd cannot give one."""
        x = x.detach().requires_grad_()
        try:
            with torch.enable_grad():
                logits = self.logits(x)
        except RuntimeError:  # such as a call to numpy(); any other fault recurs below
            logits = self.logits(x.detach())

        def pullback(rows: Tensor) -> Tensor | None:
            if not logits.requires_grad:
                return None
            with torch.enable_grad():
                try:
                    return torch.autograd.grad((logits * rows).sum(), x, allow_unused=True)[0]
                except RuntimeError:  # an operation with no derivative
                    return None

        return logits.detach(), pullback

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        if len(x) > (size := self.rows_at_once()):
            # Running each part again when its gradient is wanted keeps only one part's graph in memory.
            return self.logits(x), lambda rows: torch.cat(
                [
                    self.linearise(part)[1](own)
                    for part, own in zip(x.split(size), rows.split(size), strict=True)
                ]
            )
        # Many pixels are exactly 0 or 1, where abs, ReLU and clamps give no gradient.
        logits, raw = self.raw_linearise(x.clamp(1e-12, 1 - 1e-7))
        return logits, lambda rows: torch.zeros_like(x) if (g := raw(rows)) is None else g.nan_to_num(0, 0, 0)


def as_classifier(module: nn.Module, x: Tensor) -> Classifier:
    """The module as the referee runs it. `x` holds a few inputs, in their own shape."""
    weights = (
        weight for weight in chain(module.parameters(), module.buffers()) if weight.is_floating_point()
    )
    model = Opaque(module, x.shape[1:], next(weights, x).dtype)
    try:
        first, second = (model.logits(x.flatten(1)) for _ in range(2))
    except (RuntimeError, IndexError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"the model cannot take inputs of shape {tuple(x.shape[1:])}: {reason}") from error
    if first.shape[1] < 2:
        raise InputError("the model has one output; for a single logit z, return the two logits (0, z)")
    if not torch.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True):
        return replace(model, draws=DRAWS)
    if (
        isinstance(module, Network)
        and model.dtype == x.dtype
        and shapes_agree(x.shape[1:], module.input_shape)
    ):
        return module if torch.equal(module.logits(x.flatten(1)), first) else model
    return model
