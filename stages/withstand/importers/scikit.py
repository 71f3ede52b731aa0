"""scikit-learn's `MLPClassifier` and `LogisticRegression` as modules, checked against the estimator."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from withstand.errors import InputError
from withstand.importers.adapted import Adapted
from withstand.importers.inputs import Preparation, is_colour
from withstand.importers.recognise import NotAChain, probes, recognise
from withstand.importers.settings import ModelOptions
from withstand.layers import Linear

ACTIVATIONS = {"relu": nn.ReLU, "identity": nn.Identity, "tanh": nn.Tanh, "logistic": nn.Sigmoid}
TOLERANCE = 1e-3


def _linear(weight: Any, bias: Any) -> Linear:
    weight = torch.tensor(weight.toarray() if hasattr(weight, "toarray") else weight, dtype=torch.float32)
    return Linear(weight, torch.tensor(bias, dtype=torch.float32).expand(len(weight)))


def _layers(estimator: Any) -> list[nn.Module]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    name = type(estimator).__name__
    if not isinstance(estimator, MLPClassifier | LogisticRegression):
        raise InputError(
            f"a {name} cannot be audited; pass a torch.nn.Module, an MLPClassifier or a LogisticRegression, "
            "or export a pipeline that ends in one with skl2onnx and open it with load_model"
        )
    if not hasattr(estimator, "classes_"):
        raise InputError(f"the {name} has not been fitted")
    if isinstance(estimator, LogisticRegression):
        return [_linear(estimator.coef_, estimator.intercept_)]
    if estimator.out_activation_ == "logistic" and estimator.n_outputs_ > 1:
        raise InputError(f"the {name} was fitted on several labels for each input; fit it on one")
    layers: list[nn.Module] = []
    for weight, bias in zip(estimator.coefs_, estimator.intercepts_, strict=True):
        layers += [_linear(weight.T, bias), ACTIVATIONS[estimator.activation]()]
    return layers[:-1]


def _check(estimator: Any, logits: Tensor, rows: Tensor) -> None:
    with warnings.catch_warnings(action="ignore"):  # of missing column names
        expected = estimator.predict_proba(rows.double().numpy())
    slack = TOLERANCE * max(1.0, float(logits.abs().max()))
    if not np.allclose(logits.softmax(1).numpy(), expected, rtol=0, atol=min(slack, 0.05)):
        raise InputError(f"the {type(estimator).__name__}'s probabilities differ from those of its weights")


def from_scikit(estimator: Any, x: Tensor | None = None) -> nn.Module:
    """A `Network` with `classes`, or for tanh and logistic activations a module that can only be attacked.

    It is checked on `x`, real inputs, where they are given.
    """
    layers, features = _layers(estimator), estimator.n_features_in_
    if x is not None and x[0].numel() != features:
        raise InputError(f"the model takes {features} values for each input, but x has {x[0].numel()}")
    if x is not None and is_colour(x.shape[1:]):
        raise InputError(
            "the order of a colour image's values is unknown; pass x as the rows that fit was given"
        )
    classes = [str(name) for name in estimator.classes_]
    model: nn.Module = Adapted(Preparation(ModelOptions(), (features,)), nn.Sequential(*layers), classes)
    rows = probes(torch.zeros(0, features) if x is None else x.flatten(1).float().cpu())
    with suppress(NotAChain):
        model = recognise(model, rows)
    _check(estimator, model(rows), rows)
    return model
