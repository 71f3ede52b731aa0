"""`load_model`: a model made anywhere, as a `torch.nn.Module` that maps inputs in [0, 1] to logits."""

import math
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from withstand.errors import InputError
from withstand.importers.adapted import Adapted
from withstand.importers.folders import INFO, read_members
from withstand.importers.formats import file_format, model_in
from withstand.importers.inputs import Preparation, Shape, channel_axis, fit, own_shape, show
from withstand.importers.python_file import build_model
from withstand.importers.recognise import NotAChain, class_names, probes, recognise
from withstand.importers.settings import Channels, ModelOptions
from withstand.importers.tracing import trace
from withstand.network import Network
from withstand.settings import parse

CHANNELS_FIRST_MAKERS = ("pytorch", "withstand")


def load_model(
    source: str | PathLike[str],
    *,
    seed: int | None = None,
    model_range: Sequence[float] | Sequence[Sequence[float]] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    classes: Sequence[object] | None = None,
    channels: Channels | None = None,
    x: Any = None,
) -> nn.Module:
    """Open an ONNX file, a model that the pipeline trained, or `file.py:function`.

    `seed` picks one of the pipeline's networks. The model is given `x` stretched to `model_range`, less
    `mean`, over `std`. `classes` names its outputs, and `channels` says where it takes an image's colours
    when its input shape does not. With `x`, real inputs as `[N, C, H, W]` or `[N, D]`, the model is fitted
    to their layout and checked on them. The result is a `Network` if it can be proved.
    """
    given = {"seed": seed, "model_range": model_range, "mean": mean, "std": std}
    options: ModelOptions = parse(ModelOptions, {**given, "classes": classes, "channels": channels})
    file, colon, function = fspath(source).rpartition(".py:")
    path = Path(f"{file}.py" if colon else source).expanduser()
    if x is not None:
        x = x.detach().cpu().float() if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float32)
        if x.ndim < 2 or not x.numel():
            raise InputError(f"x must be a batch of inputs, [N, C, H, W] or [N, D], not {tuple(x.shape)}")
    return open_model(
        model_in(path, python=False) if path.is_dir() else path, function * bool(colon), options, x
    )


def open_model(path: Path, function: str | None, options: ModelOptions, x: Tensor | None) -> nn.Module:
    kind = file_format(path)
    if options.seed is not None and kind != "safetensors":
        raise InputError(
            f"seed picks among the networks that the pipeline trained; {path} is not one of those"
        )
    with torch.no_grad():
        if kind == "python":
            return _open_python(path, function, options, x)
        return _open_onnx(path, options, x) if kind == "onnx" else _open_network(path, options, x)


def _prepare(
    declared: Sequence[int | None], usual: Channels | None, options: ModelOptions, x: Tensor | None
) -> tuple[Preparation, Tensor]:
    """The step from the data to a model that declares its input, and inputs to check both on."""
    if x is not None:
        data = tuple(x.shape[1:])
        return Preparation(options, data, *fit(data, declared, options.channels, usual)), probes(x)
    shape = own_shape(declared)
    preparation = Preparation(options, shape, axis=channel_axis(shape, options.channels))
    return preparation, probes(torch.zeros(0, *shape))


def _classes(own: list[str] | None, options: ModelOptions, outputs: int) -> list[str] | None:
    classes = options.classes or own
    if options.classes and own and options.classes != own and set(options.classes) == set(own):
        raise InputError(
            f"classes is {', '.join(options.classes)}, but the model's own order is {', '.join(own)}"
        )
    if classes and len(classes) != outputs:
        raise InputError(f"classes lists {len(classes)} names, but the model has {outputs} outputs")
    return classes


def _finish(model: Adapted, path: Path, options: ModelOptions, x: Tensor) -> nn.Module:
    logits = model(x.clone())
    if not logits.isfinite().all():
        raise InputError(f"{path} gives NaN or infinite outputs")
    model.classes = _classes(model.classes, options, logits.shape[1])
    try:
        return recognise(_Scores(model), x)
    except NotAChain:
        return model


class _Scores(nn.Module):
    """The outputs as the model gives them, so that a sigmoid at the end is seen as the last step."""

    def __init__(self, model: Adapted) -> None:
        super().__init__()
        self.model, self.classes = model, model.classes

    def forward(self, x: Tensor) -> Tensor:
        return self.model.scores(x)


def _open_network(path: Path, options: ModelOptions, x: Tensor | None) -> Network:
    members = read_members(path)
    seeds = [seed for seed, _ in members]
    if options.seed is not None and options.seed not in seeds:
        known = (
            f"its seeds are {', '.join(map(str, seeds))}"
            if None not in seeds
            else f"no {INFO} beside it lists seeds"
        )
        raise InputError(f"{path} has no seed {options.seed}; {known}")
    network = members[0 if options.seed is None else seeds.index(options.seed)][1]
    preparation, x = _prepare(network.input_shape, "first", options, x)
    outputs = network(preparation(x)).shape[1]
    layers = (*trace(preparation, (2, *x.shape[1:]), x).layers(), *network.layers)
    return Network(x.shape[1:], layers, _classes(network.classes, options, outputs))


def _open_onnx(path: Path, options: ModelOptions, x: Tensor | None) -> nn.Module:
    from withstand.importers.onnx_model import OnnxModel

    source = OnnxModel(path)
    usual: Channels | None = "first" if source.proto.producer_name in CHANNELS_FIRST_MAKERS else None
    preparation, x = _prepare(source.shape, usual, options, x)
    model = _finish(Adapted(preparation, source.module, source.classes), path, options, x)
    source.check(preparation(x), model(x))
    return model


def _guesses(data: Shape, channels: Channels | None) -> list[tuple[Shape, bool]]:
    """The layouts that a module may take, the likeliest first. None of them scrambles an image."""
    flat, side = (math.prod(data),), math.isqrt(math.prod(data))
    if len(data) != 3:
        squares: list[Shape] = [(1, side, side)] if len(data) == 1 and side * side == flat[0] else []
        return [(shape, False) for shape in (data, flat, (1, *data), *squares)]
    last = (*data[1:], data[0])
    if channels == "last":
        return [(last, True), (flat, True)]
    guesses = [(data, False), (flat, False)] + ([] if channels else [(last, True)])
    return guesses if data[0] > 1 else [*guesses, (data[1:], False)]


def _open_python(path: Path, function: str | None, options: ModelOptions, x: Tensor | None) -> nn.Module:
    if not function:
        raise InputError(f"name the function that returns the model, as in {path}:build")
    module = build_model(path, function).float()
    if x is None:
        preparation = Preparation(options, axis=-1 if options.channels == "last" else 1)
        model = Adapted(preparation, module, options.classes or class_names(module))
        model.threshold = None
        return model
    x, data, failures = probes(x), tuple(x.shape[1:]), []
    for shape, move_channels in _guesses(data, options.channels):
        model = Adapted(Preparation(options, data, shape, move_channels), module, class_names(module))
        model.preparation(x)
        try:
            scores = model.scores(x.clone())
        except Exception as error:
            failures.append(" ".join(str(error).split()))
        else:
            # A lone logit that never left [0, 1] would give every input the same class.
            model.threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0.0
            return _finish(model, path, options, x)
    raise InputError(f"{path}:{function} fails on inputs of {show(x.shape[1:])}: {failures[0]}")
