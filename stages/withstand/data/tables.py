"""CSV and TSV files. A library reads the values; only a faulty file is read again, to name the line."""

import csv
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from withstand.data.dataset import Array
from withstand.data.parts import NUMBER, Advice, Part, check_size, read_unpacked
from withstand.data.table_layout import Table, survey
from withstand.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

WIDE = 50  # columns
# Numbers however badly written, and marks for a missing one: a column of these is a feature.
MEANT_AS_NUMBER = re.compile(r"\W*(\d|$|(nan?|n/a|null|inf|infinity)$)", re.IGNORECASE)
PADDING = re.compile(rb" (?<=[,;\t|\r\n] )")
TRUTH = {"true", "false"}


def read_table(path: Path, label: str | None, advice: Advice) -> Part:
    content = read_unpacked(path)
    not_text = f"{path}, line {{}} is not UTF-8 text; save the table as CSV UTF-8, or use an NPZ file"
    try:
        if b"\0" in content:
            raise InputError(not_text.format(content.count(b"\n", 0, content.index(b"\0")) + 1))
        return _read(survey(path, content, label, advice))
    except UnicodeDecodeError:
        start = content.decode(errors="replace").partition("\ufffd")[0]
        raise InputError(not_text.format(start.count("\n") + 1)) from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table; is a quote left open? ({error})") from None


def _read(table: Table) -> Part:
    x, labels, vocabulary = _whole_numbers(table) or _any_values(table)
    check_size(table.path, x.shape)
    return Part(
        table.path,
        labels,
        lambda: x,
        lambda index: f"line {next(itertools.islice(table.rows(), index, None))[0]}",
        [table.names[index] for index in table.features] if table.names else None,
        vocabulary=vocabulary,
        warnings=table.warnings,
    )


def _whole_numbers(table: Table) -> tuple[Array, Array, None] | None:
    """Pixel tables hold nothing else, and NumPy reads them in half the time that pandas takes."""
    try:
        with warnings.catch_warnings(action="error"):  # before 2.3, NumPy cuts 1.5 to 1 with a warning
            cells = np.loadtxt(table.body(), np.int32, None, table.separator, ndmin=2)
    except ValueError:
        return None
    if cells.shape[1] != table.width:
        return None
    first, last = table.features[0], table.features[-1]
    in_one_run = last - first + 1 == len(table.features)  # a slice spares a copy
    x = cells[:, first : last + 1] if in_one_run else cells.take(table.features, axis=1)
    return x, cells[:, table.label].copy(), None


def _any_values(table: Table) -> tuple[Array, Array, Array]:
    """The features, the labels as indices, and the text that those stand for."""
    frame = _parse(table)
    codes, vocabulary = frame[table.label].factorize()
    if (codes < 0).any():
        frame = frame.dropna(how="all")
        codes, vocabulary = frame[table.label].factorize()
    kinds = [kind.kind for kind in frame.dtypes]
    for index in [index for index in table.features if kinds[index] not in "biuf"]:
        values = frame[index].dropna().unique()
        if all(isinstance(value, bool) for value in values):
            continue
        if not table.names or any(MEANT_AS_NUMBER.match(str(value)) for value in values):
            raise _fault(table)
        table.features.remove(index)
        table.warnings.append(f"{table.path}: {table.column(index)} holds text, so it is left out")
    if not table.features:
        raise InputError(f"{table.path} has no column of numbers beside the label")
    x = frame[table.features].to_numpy(np.float64)
    stray = any(frame[index].notna().any() for index in (*table.unused, table.width))
    if stray or (codes < 0).any() or "\n" in "".join(vocabulary) or not np.isfinite(x).all():
        raise _fault(table)
    return x, codes.astype(np.min_scalar_type(len(vocabulary))), np.asarray(vocabulary, object)


def _parse(table: Table) -> "pd.DataFrame":
    import pandas as pd  # slow to load, and pixel tables do without it

    # Both keep the label's text. A dtype costs time for each column, a converter for each row.
    as_text: dict[str, Any] = {"dtype": {table.label: object}}
    if table.width > WIDE:
        as_text = {"converters": {table.label: lambda cell: cell or None}}
    # Skipping spaces slows pandas by half, so ask for it only where a cell can start with one.
    padded = table.separator == " " or PADDING.search(table.content) is not None
    try:
        with warnings.catch_warnings(action="ignore"):  # of mixed types, which the caller deals with
            return pd.read_csv(
                table.body(),
                sep=table.separator,
                decimal=table.decimal,
                header=None,
                names=range(table.width + 1),  # the extra one catches a row that is too long
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=padded,
                **as_text,
            )
    except pd.errors.ParserError as error:
        raise _fault(table, str(error)) from None


def _fault(table: Table, reason: str = "a cell is not a plain number") -> InputError:
    return InputError(next(_faults(table), f"{table.path} cannot be read: {' '.join(reason.split())}"))


def _faults(table: Table) -> Iterator[str]:
    for line, cells in table.rows():
        table.check_width(line, cells)
        where = f"{table.path}, line {line}"
        if "\n" in cells[table.label]:
            yield f"{where}: the label runs over several lines; is a quote left open?"
        for index in table.unused:
            if any(cells[index : index + 1]):
                yield f"{where}, {table.column(index)}: {cells[index]!r} is in a column that is empty above"
        for index in table.features:
            if not (cell := cells[index]):
                yield f"{where}, {table.column(index)}: the cell is empty"
            elif not _is_value(cell, table.decimal):
                yield (
                    f"{where}, {table.column(index)}: {cell[:40]!r} is not a number; "
                    f"write it like -1234{table.decimal}5, with no unit or thousands separator"
                )
        if not cells[table.label]:
            yield f"{where}, {table.column(table.label)}: the label is empty"


def _is_value(cell: str, decimal: str) -> bool:
    if decimal == ",":
        cell = cell.replace(".", "?").replace(",", ".")
    return math.isfinite(float(cell)) if NUMBER.fullmatch(cell) else cell.lower() in TRUTH
