"""A model that is not a chain, fitted to the data and made to return one row of logits an input."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from withstand.errors import InputError
from withstand.importers.chain import pick_logits
from withstand.importers.inputs import Preparation, show
from withstand.network import Network


class Adapted(nn.Module):
    """A lone output above `threshold` means the second of two classes. `order` rearranges the logits."""

    def __init__(self, preparation: Preparation, model: nn.Module, classes: Sequence[str] | None) -> None:
        super().__init__()
        self.preparation, self.model = preparation, model
        self.classes = None if classes is None else list(classes)
        self.threshold: float | None = 0.0
        self.order: list[int] | None = None
        self.eval()

    def scores(self, x: Tensor) -> Tensor:
        """The model's own outputs, `[batch, outputs]`."""
        output = self.model(self.preparation(x))
        output = getattr(output, "logits", output)
        if not isinstance(output, Tensor):
            raise InputError(
                f"the model returns a {type(output).__name__}; it must return a tensor of logits"
            )
        sides = output.shape if len(x) == 1 else output.shape[1:]
        if (len(x) > 1 and output.shape[:1] != x.shape[:1]) or math.prod(sides) != max(sides, default=1):
            raise InputError(
                f"for {len(x)} inputs the model returns {show(output.shape)} values, not a row for each"
            )
        return output.reshape(len(x), -1)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.scores(x)
        if logits.shape[1] == 1:
            if self.threshold is None:
                raise InputError("the model has one output, a logit or a probability; pass x to load_model")
            logits = torch.cat([torch.zeros_like(logits), logits - self.threshold], 1)
        return logits if self.order is None else logits[:, self.order]


def reorder(model: nn.Module, order: list[int], classes: list[str]) -> nn.Module:
    """A loaded model whose logit `i` is its old logit `order[i]`, and is named `classes[i]`."""
    unchanged = order == sorted(order)
    if isinstance(model, Network):
        layers = model.layers if unchanged else pick_logits(tuple(model.layers), order, len(order))
        return Network(model.input_shape, layers, classes)
    assert isinstance(model, Adapted)
    model.order, model.classes = None if unchanged else order, classes
    return model
