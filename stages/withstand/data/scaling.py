"""Bringing values to the [0, 1] scale and images to [N, C, H, W]. The scale is never guessed."""

import math

import numpy as np

from withstand.data.dataset import Array
from withstand.data.parts import Advice, Part, listed
from withstand.data.settings import Layout
from withstand.errors import InputError

ROUNDING = 1e-5  # share of its range by which a value may overshoot
DIM = 63  # 8-bit data that stays this low was probably never on the 0-255 scale
CHUNK = 2**16  # values scaled at a time, in float64


def scale(parts: dict[str, Part], layout: Layout, advice: Advice) -> tuple[dict[str, Array], float | None]:
    """Each part's inputs, and the width of the file's own range if it is one range other than [0, 1]."""
    raw = {name: _checked_values(part) for name, part in parts.items()}
    name, first = next(iter(parts.items()))
    for other, part in parts.items():
        if raw[other].shape[1:] != raw[name].shape[1:]:
            raise InputError(
                f"{part.path}: {other} examples have shape {raw[other].shape[1:]}, "
                f"but {name} examples have {raw[name].shape[1:]}"
            )
        if part.columns and first.columns and part.columns != first.columns:
            raise InputError(f"{part.path} and {first.path} must have the same columns in the same order")
    low, high = (
        _given(first, raw[name], layout, advice) if layout.range else _evident(parts, raw, layout, advice)
    )
    scaled = {
        name: _arrange(_rescale(part, raw.pop(name), low, high, advice), layout.shape, advice)
        for name, part in parts.items()
    }
    widths = np.unique(high - low)
    return scaled, float(widths[0]) if len(widths) == 1 and widths[0] != 1 else None


def _checked_values(part: Part) -> Array:
    x = part.read()
    if x.dtype.kind not in "biuf" or x.ndim > 4 or not x.size:
        raise InputError(f"{part.path}: inputs of shape {x.shape} and type {x.dtype} are not rows or images")
    if len(x) != len(part.labels):
        raise InputError(f"{part.path} has {len(x):,} inputs but {len(part.labels):,} labels")
    if not np.isfinite([x.min(), x.max()]).all():
        row = np.isfinite(x).reshape(len(x), -1).all(1).argmin()
        raise InputError(f"{part.where(int(row))}: a value is NaN or infinite")
    return x[:, None] if x.ndim == 1 else x


def _given(part: Part, x: Array, layout: Layout, advice: Advice) -> tuple[Array, Array]:
    ranges = layout.range
    if isinstance(ranges, dict):
        by_name = {name.strip().casefold(): interval for name, interval in ranges.items()}
        columns = [name.casefold() for name in part.columns or ()]
        if odd := sorted(set(by_name) ^ set(columns)):
            raise InputError(
                f"{advice.name('range')} must name each feature in the header of {part.path}, and no other; "
                f"they differ in {listed(odd)}"
            )
        ranges = [by_name[name] for name in columns]
    if isinstance(ranges, list) and x.shape[1:] != (len(ranges),):
        raise InputError(
            f"{advice.name('range')} gives {len(ranges)} ranges, but the examples in {part.path} have shape "
            f"{x.shape[1:]}; give one range, or one for each feature of a table"
        )
    low, high = np.array(ranges).reshape(-1, 2).T
    return low, high


def _evident(
    parts: dict[str, Part], raw: dict[str, Array], layout: Layout, advice: Advice
) -> tuple[Array, Array]:
    """The range of data that is in [0, 1] already, or of 8-bit images."""
    lows = np.min([x.min(0) for x in raw.values()], axis=0).astype(float)
    highs = np.max([x.max(0) for x in raw.values()], axis=0).astype(float)
    low, high = lows.min(), highs.max()
    part = next(iter(parts.values()))
    eight_bit = all(x.dtype == np.uint8 for x in raw.values())
    image_files = eight_bit and part.path.is_dir()
    if low >= -ROUNDING and high <= 1 + ROUNDING and not image_files:
        return np.zeros(1), np.ones(1)
    if eight_bit and (lows.ndim > 1 or layout.shape or high == 255):
        if high <= DIM:
            part.warnings.append(
                f"the 8-bit values were divided by 255, but none is above {high:g}; if that is the top of "
                f"their scale, {advice.add('range', _spell([(0, high)], advice))}"
            )
        return np.zeros(1), np.full(1, 255.0)
    message = (
        f"{part.path}: values run from {_exact(low)} to {_exact(high)}, and epsilon means nothing without "
        f"their scale. If these are the lowest and highest possible, "
        f"{advice.add('range', _spell([(low, high if high > low else low + 1)], advice))}"
    )
    if lows.ndim == 1 and 1 < len(lows) <= 32 and (lows < highs).all():
        message += f"; or one for each column: `{_spell(list(zip(lows, highs, strict=True)), advice)}`"
    raise InputError(message)


def _exact(value: float) -> str:
    return f"{value:.12g}"


def _spell(intervals: list[tuple[float, float]], advice: Advice) -> str:
    if advice.command:
        return " ".join(f"{_exact(low)} {_exact(high)}" for low, high in intervals)
    text = ", ".join(f"[{_exact(low)}, {_exact(high)}]" for low, high in intervals)
    return f"[{text}]" if len(intervals) > 1 else text


def _rescale(part: Part, x: Array, low: Array, high: Array, advice: Advice) -> Array:
    scaled = np.empty(x.shape, np.float32)
    rows = max(1, CHUNK // x[0].size)
    for start in range(0, len(x), rows):
        chunk = x[start : start + rows] - low
        chunk /= high - low
        overshoot = max(-chunk.min(), chunk.max() - 1)
        if overshoot > ROUNDING:
            row, *place = np.argwhere(np.maximum(-chunk, chunk - 1) > ROUNDING)[0]
            feature = place[0] if len(low) > 1 else 0
            seen = x[:, feature] if len(low) > 1 else x
            column = f", column {part.columns[place[0]]!r}" if part.columns else ""
            raise InputError(
                f"{part.where(start + row)}{column}: {_exact(x[start + row, *place])} is outside "
                f"{advice.name('range')} [{_exact(low[feature])}, {_exact(high[feature])}]; "
                f"the values run from {_exact(seen.min())} to {_exact(seen.max())}"
            )
        scaled[start : start + rows] = chunk.clip(0, 1) if overshoot > 0 else chunk
    if x.dtype.kind == "f" and (high - low).min() > 16 and 0 <= x.min() < x.max() <= 1:
        part.warnings.append(f"{part.path} is in [0, 1] already, and {advice.name('range')} scaled it again")
    return scaled


def _arrange(x: Array, shape: list[int] | None, advice: Advice) -> Array:
    if shape:
        if math.prod(shape) != x[0].size:
            raise InputError(
                f"{advice.name('shape')} {shape} is {math.prod(shape)} values, but a row has {x[0].size}"
            )
        wanted = _channels_first(x.reshape(-1, *shape))
        if x.ndim == 2:
            return wanted
        if wanted.shape != _channels_first(x).shape:
            raise InputError(f"{advice.name('shape')} is for flat rows; these are images of {x.shape[1:]}")
    return _channels_first(x)


def _channels_first(x: Array) -> Array:
    if x.ndim == 3:
        return x[:, None]
    if x.ndim == 4 and x.shape[3] <= 4 and x.shape[3] < x.shape[1] and x.shape[1:3] != (1, 1):
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    return x
