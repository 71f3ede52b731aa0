"""A table of text, and its Markdown and LaTeX forms."""

import re
from dataclasses import dataclass

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "ε": r"$\varepsilon$",
    "±": r"$\pm$",
    "–": "--",
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # this many leading columns name the row; the rest are numbers

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            return "| " + " | ".join(re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", _flat(c)) for c in cells) + " |"

        rule = "|" + ":---|" * self.labels + "---:|" * (len(self.header) - self.labels)
        return "\n".join([line(self.header), rule, *map(line, self.rows)]) + "\n"

    def latex(self) -> str:
        def line(cells: list[str]) -> str:
            return " & ".join(_flat(cell).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        head = [r"% needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        body = [line(self.header), r"\midrule", *map(line, self.rows)]
        return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}"]) + "\n"


def _flat(cell: str) -> str:
    return " ".join(cell.split())
