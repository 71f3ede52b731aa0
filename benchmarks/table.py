"""A Markdown table, printed a row at a time."""

import re

from measure import Contender, measure, product_seconds

COLUMNS = (
    "Job",
    "Input",
    "Seconds",
    "MB",
    "Answer",
    "Products",
    "Best peer",
    "Its seconds",
    "Its answer",
    "Ratio",
)


class Table:
    """Only the rows whose job matches `pattern` are measured."""

    def __init__(self, pattern: str = "") -> None:
        self.pattern = pattern
        self._print(*COLUMNS)
        self._print(*["---"] * len(COLUMNS))

    @staticmethod
    def _print(*cells: object) -> None:
        print("|", " | ".join("" if cell is None else str(cell) for cell in cells), "|", flush=True)

    def wants(self, job: str) -> bool:
        return bool(re.search(self.pattern, job))

    def row(
        self,
        job: str,
        source: str,
        ours: Contender,
        peers: dict[str, Contender] | None = None,
        products: bool = False,
    ) -> None:
        if not self.wants(job):
            return
        own, rivals = measure(ours), {name: measure(peer) for name, peer in (peers or {}).items()}
        limit = f"{product_seconds(ours):.3g}" if products else None
        best: list[object] = [None] * 4
        if rivals:
            name, rival = min(rivals.items(), key=lambda item: item[1].seconds)
            best = [name, f"{rival.seconds:.3g}", rival.answer, f"{rival.seconds / own.seconds:.1f}×"]
        self._print(job, source, f"{own.seconds:.3g}", round(own.megabytes), own.answer, limit, *best)
