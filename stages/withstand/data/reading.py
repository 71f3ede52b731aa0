"""Reading a user's data, for a study or for one audit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from withstand.data.dataset import Dataset
from withstand.data.labels import encode
from withstand.data.npz import is_saved_dataset
from withstand.data.parts import Advice
from withstand.data.scaling import scale
from withstand.data.settings import DataSettings, Layout
from withstand.data.sources import find_parts
from withstand.errors import InputError
from withstand.settings import parse

DIGITS = "31eb8d7199265074"  # the fingerprint of scikit-learn's digits


def read_for_study(settings: DataSettings) -> dict[str, Dataset]:
    """Either `all`, or those of `train`, `validation` and `test` that the data brings."""
    return _read(Path(settings.path), settings, Advice(command=False))


def read_for_audit(
    path: Path | str,
    *,
    range: Sequence[object] | None = None,
    label: str | None = None,
    shape: Sequence[int] | None = None,
    limit: int | None = None,
) -> Dataset:
    """The test part if the data brings a division, else everything. `classes` covers all of the data.

    `range` is LO HI, or LO HI LO HI ... with a pair for each column.
    """
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}, but it must be 1 or more")
    if range and len(range) > 2 and len(range) % 2 == 0 and not isinstance(range[0], list | tuple):
        range = list(zip(range[::2], range[1::2], strict=True))
    try:
        layout: Layout = parse(Layout, {"range": range, "label": label, "shape": shape})
    except InputError as error:
        raise InputError(f"--{error}") from None
    (data,) = _read(Path(path), layout, Advice(command=True), limit).values()
    if len(data.classes) == 1:
        data.warnings.append(
            f"every example in {path} is of class {data.classes[0]!r}; are these the labels?"
        )
    return replace(data.take(np.arange(len(data))[:limit]) if limit else data, part="test")


def _read(path: Path, layout: Layout, advice: Advice, limit: int | None = None) -> dict[str, Dataset]:
    path = path.expanduser()
    if is_saved_dataset(path):
        return {"all": _read_saved(path, layout, advice)}
    parts = find_parts(path, layout.label, limit, advice)
    classes, labels = encode(parts)
    if advice.command:
        parts = dict([parts.popitem()])  # the test part comes last
    for name, part in parts.items():
        part.labels = labels[name]
    inputs, units = scale(parts, layout, advice)
    datasets = {
        name: Dataset(inputs[name], part.labels, classes, units, warnings=part.warnings)
        for name, part in parts.items()
    }
    return datasets if len(datasets) > 1 else {name: _recognise(data) for name, data in datasets.items()}


def _read_saved(path: Path, layout: Layout, advice: Advice) -> Dataset:
    data = Dataset.load(path)
    if not len(data):
        raise InputError(f"{path} holds no examples")
    labelled = data.y.shape == data.x.shape[:1] and np.isin(data.y, np.arange(len(data.classes))).all()
    if not (labelled and data.x.dtype == np.float32 and 0 <= data.x.min() <= data.x.max() <= 1):
        raise InputError(f"{path} was changed after withstand wrote it; save x and y alone, in a new file")
    if layout.range not in (None, (0, 1), (0, data.units)):
        raise InputError(f"{path} records its own scale; remove {advice.name('range')}")
    return _recognise(data)


def _recognise(data: Dataset) -> Dataset:
    """Only the digits are known to be public, and neither a file's name nor its header can vouch for that."""
    return replace(data, source="digits" if len(data) == 1797 and data.fingerprint() == DIGITS else "user")
