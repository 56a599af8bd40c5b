"""The results of the Python queries that `FnApiRunner` gets wrong, worked out without a runner.

It cannot merge the windows of queries 4, 6 and 9, has no clock for query 12, and loses the last
panes of query 3.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from apache_beam.testing.benchmarks.nexmark.models.nexmark_model import Auction, Bid, Person

from sponge_bench.nexmark import python_job


def _all(kind: type) -> list[Any]:
    return [event for event in python_job.events() if isinstance(event, kind)]


def _winners() -> list[tuple[Auction, Bid]]:
    bids = _grouped((bid.auction, bid) for bid in _all(Bid))
    winners = []
    for auction in _all(Auction):
        in_time = [bid for bid in bids[auction.id] if bid.date_time < auction.expires]
        if valid := [bid for bid in in_time if bid.price >= auction.reserve]:
            winners.append((auction, max(valid, key=lambda bid: bid.price)))
    return winners


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _local_items() -> Counter[object]:
    sellers = {person.id: person for person in _all(Person) if person.state in ("OR", "ID", "CA")}
    return Counter(
        (seller.name, seller.city, seller.state, auction.id)
        for auction in _all(Auction)
        if auction.category == python_job.FIRST_CATEGORY and (seller := sellers.get(auction.seller))
    )


def _category_means() -> Counter[object]:
    """Windows begin at every second."""
    prices = _grouped(
        ((auction.category, (auction.expires.micros - 1) // 10**6 - back), bid.price)
        for auction, bid in _winners()
        for back in range(python_job.SETTINGS["window_size_sec"])
    )
    return Counter((category, sum(it) / len(it), True) for (category, _), it in prices.items())


def _seller_means() -> Counter[object]:
    """No seller has more than the ten auctions that count."""
    prices = _grouped((auction.seller, bid.price) for auction, bid in _winners())
    return Counter((seller, sum(it) // len(it)) for seller, it in prices.items())


MODELS: dict[str, Callable[[], Counter[object]]] = {
    "query3": _local_items,
    "query4": _category_means,
    "query6": _seller_means,
    "query9": lambda: Counter((auction.id, bid.price) for auction, bid in _winners()),
    "query12": lambda: Counter(bid.bidder for bid in _all(Bid)),
}
