"""Telling what kind of data a path holds, and which parts it brings."""

from pathlib import Path

from withstand.data.idx import NAME as IDX_NAME
from withstand.data.idx import read_idx_folder
from withstand.data.npz import read_npz, refuse_pickle
from withstand.data.parts import Advice, Part, listed, part_named, visible
from withstand.data.tables import read_table
from withstand.errors import InputError

PICKLES = {".pkl", ".pickle", ".joblib", ".pt", ".pth"}
PART_FILES = {".csv", ".tsv", ".npz", ".tra", ".tes"}


def find_parts(path: Path, label: str | None, limit: int | None, advice: Advice) -> dict[str, Part]:
    """Either `all`, or some of `train`, `validation` and `test`, in that order."""
    parts = _find(path, label, limit, advice)
    if "all" in parts and len(parts) > 1:
        raise InputError(f"{path} holds both undivided data and a {max(parts)} part; keep one or the other")
    if "validation" in parts and "test" not in parts:
        parts["test"] = parts.pop("validation")
        parts["test"].warnings.append(f"{path} has no test part, so its validation part serves as one")
    return {name: parts[name] for name in ("all", "train", "validation", "test") if name in parts}


def _find(path: Path, label: str | None, limit: int | None, advice: Advice) -> dict[str, Part]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return _read_file(path, label, advice)
    if parts := read_idx_folder(path) or _read_divided(path, label, limit, advice):
        return parts
    from withstand.data.images import read_class_folders

    return {"all": read_class_folders(path, limit)}


def _read_file(path: Path, label: str | None, advice: Advice) -> dict[str, Part]:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; save the data to one")
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"\x80") or _suffix(path) in PICKLES:
        raise refuse_pickle(path)
    if start.startswith(b"PK\x03\x04") or _suffix(path) == ".npz":
        return read_npz(path)
    if start == b"\x93NUMPY":
        raise InputError(f"{path} holds one array; save inputs and labels with numpy.savez(FILE, x=x, y=y)")
    if IDX_NAME.fullmatch(path.name):
        raise InputError(f"{path} is one IDX file; name the folder that holds it and its partner")
    return {"all": read_table(path, label, advice)}


def _read_divided(folder: Path, label: str | None, limit: int | None, advice: Advice) -> dict[str, Part]:
    """Parts kept side by side: `train/` and `test/`, or `train.csv` and `test.csv`."""
    entries = visible(folder)
    named = [path for path in entries if part_named(path.name)]
    # A folder `train` with no folders inside is a class, as beside `bus` and `car`.
    chosen = [path for path in named if path.is_dir() and any(inner.is_dir() for inner in visible(path))]
    chosen = chosen or [path for path in named if path.is_file() and _suffix(path) in PART_FILES]
    parts: dict[str, Part] = {}
    for path in chosen:
        name = str(part_named(path.name))
        if name in parts:
            raise InputError(
                f"{folder} has two {name} parts, {parts[name].path.name} and {path.name}; keep one"
            )
        parts[name], *more = _find(path, label, limit, advice).values()
        if more:
            raise InputError(f"{path} is divided into parts itself; name it, not {folder}")
    if parts and (rest := [path.name for path in entries if path.is_dir() and path not in chosen]):
        for part in parts.values():
            part.warnings.append(f"{folder}: left out, as no train or test part with classes: {listed(rest)}")
    return parts


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
