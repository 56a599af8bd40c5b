"""The queries of Beam's Java suite."""

from dataclasses import dataclass

BATCH, STREAMING = MODES = ("batch", "streaming")


@dataclass(frozen=True)
class Query:
    """`millions` of events keep the fastest runner busy for long enough to forget its warm-up."""

    name: str
    id: str
    millions: float
    has_model: bool = False
    # Whether the timestamp of a result says when it could first be known.
    has_latency: bool = True
    # Whether a stream of it holds only its open windows.
    is_windowed: bool = False
    # Why runners may give different numbers of results, if they may.
    why_counts_differ: str = ""

    def flags(self, mode: str, events: int) -> list[str]:
        language = ["--queryLanguage=sql"] if self.name.startswith("sql-") else []
        streaming = str(mode == STREAMING).lower()
        return [
            f"--query={self.id}",
            *language,
            f"--streaming={streaming}",
            f"--numEvents={events}",
        ]


_SIDE_JOIN = "BOUNDED_SIDE_INPUT_JOIN"
_PANES = "Its trigger leaves it to the runner how many elements go into each pane."
_RACE = (
    "A bid counts only if its auction is read before the watermark passes the bid's own window, "
    "and the generators bid on auctions that begin later."
)

QUERIES = {
    query.name: query
    for query in (
        Query("q0", "0", 6, has_model=True),
        Query("q1", "1", 6, has_model=True),
        Query("q2", "2", 6, has_model=True),
        Query("q3", "3", 6, has_model=True),
        Query("q4", "4", 1, has_model=True, is_windowed=True, why_counts_differ=_RACE),
        Query("q5", "5", 4, has_model=True, is_windowed=True),
        Query("q6", "6", 1, has_model=True, has_latency=False, why_counts_differ=_PANES),
        Query("q7", "7", 4, has_model=True, is_windowed=True),
        Query("q8", "8", 6, has_model=True, is_windowed=True),
        Query("q9", "9", 1, has_model=True, is_windowed=True, why_counts_differ=_RACE),
        Query("q10", "10", 3, why_counts_differ=_PANES),
        Query("q11", "11", 4, is_windowed=True),
        Query("q12", "12", 5, has_latency=False, why_counts_differ=_PANES),
        Query("q13", "13", 3, has_latency=False),
        Query("q14", "14", 3, has_latency=False),
        Query("side-join", _SIDE_JOIN, 4, has_model=True),
        Query("session-join", "SESSION_SIDE_INPUT_JOIN", 3, has_model=True, has_latency=False),
        Query("sql-q0", "0", 3),
        Query("sql-q1", "1", 4),
        Query("sql-q2", "2", 5),
        Query("sql-q3", "3", 5),
        Query("sql-q7", "7", 2, is_windowed=True),
        Query("sql-side-join", _SIDE_JOIN, 3),
    )
}
