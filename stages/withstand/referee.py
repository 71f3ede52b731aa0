"""Attacks propose inputs. This is the only place where one is accepted and an image becomes broken."""

import numpy as np
import torch
from torch import Tensor

from withstand.attacks.losses import Classifier, margin, one_hot
from withstand.records import Witnesses
from withstand.safety import SAFETY, safety_margin
from withstand.threat import Ball

_ROUNDING = 1e-6  # a candidate this far outside is moved back in; one further out is refused


class Referee:
    """Keeps, for each of the flat images `x`, the nearest input that it has seen fool the model.

    With `ties`, an exact tie that `argmax` resolves against the label counts too.
    """

    def __init__(
        self, model: Classifier, ball: type[Ball], x: Tensor, labels: Tensor, ties: bool = False
    ) -> None:
        self.model, self.ball, self.x, self.labels, self.ties = model, ball, x, labels, ties
        self.logits = model.logits(x)
        self.chosen = one_hot(labels, self.logits.shape[1])
        self.safety = safety_margin(model, x, self.logits)
        self.clean_prediction = self.logits.argmax(1)
        self.clean = (self.clean_prediction == labels) & ~self.logits.isnan().any(1)
        self.radius = torch.where(self.clean, torch.inf, 0).double()
        self.witness, self.prediction = x.clone(), self.clean_prediction.clone()
        self.found_by = np.where(self.clean.cpu().numpy(), "", "clean").astype("U12")

    def judge(self, images: Tensor, candidates: Tensor, epsilon: Tensor | float, attack: str) -> Tensor:
        """Which candidates fool the model within `epsilon` of their images. `images` may repeat."""
        centre = self.x[images].double()
        if candidates.shape != centre.shape:
            raise ValueError(f"{attack} proposed shape {tuple(candidates.shape)} for {tuple(centre.shape)}")
        if not len(images):
            return images.bool()
        limit = torch.as_tensor(epsilon, dtype=torch.float64, device=centre.device).expand(len(images))
        candidates, distance, allowed = self._admit(centre, candidates.double(), limit)
        logits = self.model.logits(candidates)
        lead, prediction = margin(logits, self.chosen[images]), logits.argmax(1)
        safety = torch.maximum(self.safety[images], SAFETY * logits.amax(1).abs())
        lost = (lead < -safety) | ((lead == 0) & self.ties)
        fooled = allowed & lost & (prediction != self.labels[images]) & (distance > 0)

        nearer = (fooled & (distance < self.radius[images])).nonzero()[:, 0]
        nearer = nearer[distance[nearer].argsort(stable=True)]
        winners, first = np.unique(images[nearer].cpu().numpy(), return_index=True)
        best = nearer[first]
        self.radius[winners], self.witness[winners] = distance[best], candidates[best]
        self.prediction[winners], self.found_by[winners] = prediction[best], attack
        return fooled

    def _admit(self, centre: Tensor, candidates: Tensor, limit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Float32 points that lie exactly within the limit and [0, 1], their distances, and which count."""
        inside = candidates.clamp(0, 1).nan_to_num_(0)
        change = inside - centre
        length = self.ball.length(change)[:, 0]
        stray = (candidates - inside).abs_().amax(1)
        allowed = (stray <= _ROUNDING) & (length <= limit + _ROUNDING * (1 + length))
        change *= (limit * (1 - 1e-12) / length).nan_to_num_(1).clamp_(max=1)[:, None]
        points = (centre + change).float()
        # Rounding to float32 may move outwards; one step towards the image undoes that.
        outwards = ((points - centre).abs_() - change.abs_()).sign_().clamp_(min=0).float()
        points.lerp_(points.nextafter(centre.float()), outwards)
        distance = self.ball.length(points - centre)[:, 0]
        return points, distance, allowed & (distance <= limit)

    def adopt(self, earlier: Witnesses) -> None:
        """Take over what a referee of the same model and images has already accepted."""
        radius, x, prediction = (
            torch.tensor(part, device=self.x.device)
            for part in (earlier.radius, earlier.x, earlier.prediction)
        )
        nearer = radius < self.radius
        self.radius[nearer], self.witness[nearer] = radius[nearer], x[nearer]
        self.prediction[nearer] = prediction[nearer]
        self.found_by = np.where(nearer.cpu().numpy(), earlier.found_by, self.found_by)
        self.clean = self.radius > 0
        self.clean_prediction = torch.where(self.clean, self.clean_prediction, self.prediction)

    def witnesses(self) -> Witnesses:
        radius, x, prediction = (
            part.cpu().numpy().copy() for part in (self.radius, self.witness, self.prediction)
        )
        return Witnesses(radius, x, prediction, self.found_by.copy())
