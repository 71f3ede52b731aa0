"""Working out a table's separator, header and label column from its first rows."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from withstand.data.parts import NUMBER, Advice, check_size, listed
from withstand.errors import InputError

SAMPLE = 20  # rows
LABEL_NAMES = {"label", "labels", "class", "target", "class_label"}
ROW_NUMBER_NAMES = {"", "unnamed: 0", "id", "index"}
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
LETTER = re.compile(r"[^\W\d]")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


@dataclass
class Table:
    path: Path
    content: bytes
    separator: str = ","
    decimal: str = "."
    header_line: int = 0  # the data starts after it
    names: list[str] | None = None
    width: int = 0
    label: int = 0
    features: list[int] = field(default_factory=list)
    unused: list[int] = field(default_factory=list)  # unnamed and empty, as spreadsheets leave them
    warnings: list[str] = field(default_factory=list)

    def text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8-sig")

    def body(self) -> io.TextIOWrapper:
        text = self.text()
        for _ in range(self.header_line):
            text.readline()
        return text

    def rows(self) -> Iterator[Row]:
        """The rows below the header that hold anything."""
        reader = csv.reader(self.body(), delimiter=self.separator, skipinitialspace=True)
        line = start = self.header_line + 1
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                yield line, cells
            line = start + reader.line_num

    def column(self, index: int) -> str:
        return f"column {self.names[index]!r}" if self.names and self.names[index] else f"column {index + 1}"

    def check_width(self, line: int, cells: list[str]) -> None:
        """A row may have more or fewer empty cells at its end, outside the columns in use."""
        needed = max(set(range(self.width)).difference(self.unused)) + 1 if len(cells) != self.width else 0
        if len(cells) < needed or any(cells[self.width :]):
            found = f"{len(cells)} cells" if cells[1:] else f"only {cells[0][:40]!r}"
            raise InputError(f"{self.path}, line {line} has {found}, but the table has {needed} columns")


def survey(path: Path, content: bytes, label: str | None, advice: Advice) -> Table:
    table = Table(path, content)
    table.separator = _separator(table)
    if not (rows := list(itertools.islice(table.rows(), SAMPLE))):
        raise InputError(f"{path} is empty")
    check_size(path, (1, max(len(cells) for _, cells in rows)))
    _find_header(table, rows, label)
    if not (rows := [row for row in rows if row[0] > table.header_line]):
        raise InputError(f"{path} has a header but no rows of data")
    table.width = len(table.names) if table.names else _usual([len(cells) for _, cells in rows])
    names = table.names or [""] * table.width
    columns = itertools.zip_longest(names, *(cells for _, cells in rows))
    filled = list(map(any, columns))[: table.width]
    table.unused = [index for index, used in enumerate(filled) if not used]
    for row in rows:
        table.check_width(*row)
    used = [index for index, used in enumerate(filled) if used]
    if table.names and names[used[0]].casefold() in ROW_NUMBER_NAMES - {(label or "-").casefold()}:
        first = [cells[used[0]] for _, cells in rows]
        if len(set(first)) == len(first):
            table.warnings.append(f"{path}: {table.column(used.pop(0))} names the rows, so it is left out")
    if len(used) < 2:
        raise InputError(f"{path} has one column; separate features and label by commas, semicolons or tabs")
    table.label = _label_column(table, used, label, advice)
    table.features = [index for index in used if index != table.label]
    commas = (cell for _, cells in rows for cell in cells if "," in cell and COMMA_NUMBER.fullmatch(cell))
    # 1,234 alone could be either number, and is refused later.
    if table.separator != "," and not all(map(THOUSANDS.fullmatch, commas)):
        table.decimal = ","
    return table


def _usual(counts: list[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def _separator(table: Table) -> str:
    lines = [
        re.sub(r'"[^"]*"', "", line) for line in itertools.islice(filter(str.strip, table.text()), SAMPLE)
    ]
    # Commas and spaces come last, because they also occur inside cells.
    return next((mark for mark in "\t;,| " if 2 * sum(mark in line for line in lines) > len(lines)), ",")


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or COMMA_NUMBER.fullmatch(cell))


def _find_header(table: Table, rows: list[Row], label: str | None) -> None:
    """A header is mostly text, names the label, or numbers the columns. A title above it is passed over."""
    width = _usual([len(cells) - cells.count("") for _, cells in rows[::-1]])
    label_names = LABEL_NAMES | {"y"} | ({label.casefold()} if label and not _is_number(label) else set())
    for line, cells in rows:
        filled = [cell for cell in cells if cell]
        numbers = [cell for cell in filled if _is_number(cell)]
        below = next((other for at, other in rows if at > line), [""])
        if cells[0].startswith("#") and len(cells) >= width and not numbers and not below[0].startswith("#"):
            # As numpy.savetxt writes a header.
            cells = [cells[0].lstrip("# "), *cells[1:]][cells[0] == "#" and table.separator == " " :]
        elif not _is_number(filled[0]) and (len(filled) <= min(2, width - 1) or filled[0].startswith("#")):
            continue
        later = (cell for at, other in rows if at > line for cell in other)
        counts = len(numbers) > 3 and numbers == [str(number) for number in range(len(numbers))]
        counts = counts and set(filled).difference(numbers).isdisjoint(later)  # text that recurs is a label
        # "y" is also a letter and a yes, so it names a column only above a number.
        named = any(
            cell.casefold() in label_names and (cell.casefold() != "y" or _is_number(under))
            for cell, under in itertools.zip_longest(cells, below, fillvalue="")
        )
        # Cells such as "12%" are faulty data, not names.
        text = sum(map(bool, map(LETTER.search, filled))) - sum(map(bool, map(LETTER.search, numbers)))
        if counts or named or 2 * text > len(filled):
            table.header_line, table.names = line + "".join(cells).count("\n"), cells
            if counts and not named:
                table.warnings.append(f"{table.path}: line {line} counts the columns, so it is the header")
        return


def _label_column(table: Table, used: list[int], label: str | None, advice: Advice) -> int:
    names = {index: table.names[index] for index in used} if table.names else {}
    folded = {index: name.casefold() for index, name in names.items()}
    if label:
        found = [index for index, name in names.items() if name == label.strip()]
        found = found or [index for index, name in folded.items() if name == label.strip().casefold()]
        if not found and label.lower() in ("first", "last"):
            return used[0] if label.lower() == "first" else used[-1]
    else:
        found = [index for index, name in folded.items() if name in LABEL_NAMES]
        if not found and "x" not in folded.values():  # beside x, y is a coordinate
            found = [index for index, name in folded.items() if name == "y"]
    if len(found) == 1:
        return found[0]
    if not names:
        problem = f"has no header to say which column holds the label{f' {label!r}' if label else ''}"
    elif found:
        problem = f"has several columns that could hold the label: {listed([names[i] for i in found])}"
    else:
        shown = list(names.values())
        shown = shown if len(shown) <= 8 else [*shown[:3], "...", *shown[-3:]]
        problem = (
            f"has no column named {label or 'label, class or target'!s} in its header "
            f"(line {table.header_line}: {listed(shown, 8)})"
        )
    choices = "`first`, or a column's name" if names else "or `first`"
    raise InputError(f"{table.path} {problem}; {advice.add('label', 'last')}, {choices}")
