"""Tables in Markdown."""

from collections.abc import Iterable, Sequence


def row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def head(*headings: str) -> str:
    return f"{row(headings)}\n{'|---' * len(headings)}|"


def table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Empty if there are no rows."""
    lines = [row(cells) for cells in rows]
    return "\n".join([head(*headings), *lines]) if lines else ""
