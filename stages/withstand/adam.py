"""Adam (Kingma and Ba, 2015) on one tensor.

`torch.optim` takes seconds to load and more time for each step than a small network's gradient does.
"""

import torch
from torch import Tensor


class Adam:
    def __init__(self, values: Tensor, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.values, self.betas, self.steps = values, betas, 0
        self.mean, self.square = torch.zeros_like(values), torch.zeros_like(values)

    def step(self, gradient: Tensor, rate: float) -> None:
        """Move `values` down the gradient, in place."""
        first, second = self.betas
        self.steps += 1
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient * gradient, 1 - second)
        correction = (1 - second**self.steps) ** 0.5
        scale = self.square.sqrt().add_(1e-8 * correction)
        self.values.addcdiv_(self.mean, scale, value=-rate * correction / (1 - first**self.steps))
