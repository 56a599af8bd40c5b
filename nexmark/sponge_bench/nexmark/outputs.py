"""Compares the outputs of two runs of a query."""

from collections import Counter


def difference(ours: Counter[object], theirs: Counter[object]) -> str | None:
    if ours == theirs:
        return None
    return f"too many: {(ours - theirs).most_common(2)}; too few: {(theirs - ours).most_common(2)}"
