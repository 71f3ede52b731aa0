"""By how much a witness must lose and a proof must win, so that no verdict hangs on float32's rounding."""

import torch
from torch import Tensor

from withstand.attacks.losses import Classifier
from withstand.layers import Affine, MaxPool, ReLU
from withstand.network import Network

SAFETY = 1e-5  # of the two leading logits: about 100 times their rounding
_TERM_SAFETY = 1e-6  # of the terms that were summed on the way, which may have cancelled


def safety_margin(model: Classifier, x: Tensor, logits: Tensor) -> Tensor:
    """`[images]`. Only the two leading classes count: a model may rule others out with a huge logit."""
    leading = logits.nan_to_num(0).topk(2)
    margin = SAFETY * leading.values.masked_fill(leading.values < -1e19, 0).abs().amax(1)
    if not isinstance(model, Network):
        return margin
    lead = torch.zeros_like(logits).scatter_(1, leading.indices, logits.new_tensor([1, -1]).expand(len(x), 2))
    return margin.maximum(_TERM_SAFETY * _size_of_terms(model, x.clone(), lead).nan_to_num_(0))


def _size_of_terms(network: Network, x: Tensor, lead: Tensor) -> Tensor:
    """The root sum of squares, over neurons, of the size of their terms times their effect on `lead`."""
    steps = []
    for layer in network.layers:
        terms = layer.spread(x.abs()) if isinstance(layer, Affine) else None
        x, pullback = layer.linearise(x)
        steps.append((None if terms is None else terms.add_(x.abs()), pullback))
    total = x.new_zeros(len(x))
    for terms, pullback in reversed(steps):
        if terms is not None:
            total = total.hypot(torch.linalg.vector_norm(terms * lead, dim=1))
        lead = pullback(lead)
    return total


def makes_ties(model: Classifier) -> bool:
    """Whether logits can be exactly equal by design, as after rounding or clipping, and not by chance."""
    return not isinstance(model, Network) or isinstance(model.layers[-1], ReLU | MaxPool)
