"""NEXMark's events, as a pure function of their number.

Of every 50, one is a person, three are auctions and the rest are bids. `date_time` is in
milliseconds after the origin, so that results do not depend on when a run began.
"""

from typing import Any

from apache_beam.testing.benchmarks.nexmark.models.nexmark_model import Auction, Bid, Person
from apache_beam.utils.timestamp import Timestamp

from sponge_bench.generator.schedule import Schedule

_ROUND = 50
_AUCTIONS = 3
# The rounds of a sale. Its first person is a hot seller, and its auctions close together.
_SALE = 2
_CLOSING_MS = 1000
# Half of the bids go to one auction in this many, and the others to the latest so many.
_OPEN_AUCTIONS = 10
_HOT_BIDDERS = 100
_CATEGORIES = 5
_NAMES = ("Ada Okafor", "Bo Lindqvist", "Chen Wei", "Dana Ruiz", "Emil Novak", "Farah Aziz")
_PLACES = (("Portland", "OR"), ("Boise", "ID"), ("Fresno", "CA"), ("Tacoma", "WA"))
# Padding up to NEXMark's usual sizes: about 200, 500 and 100 bytes.
_PERSON_EXTRA, _AUCTION_EXTRA, _BID_EXTRA = "p" * 130, "a" * 420, "b" * 68
_MASK = (1 << 64) - 1


def event(number: int, due: int, schedule: Schedule, origin: int) -> Any:
    bits = (number + 1) * 0x9E3779B97F4A7C15 & _MASK
    bits = ((bits ^ bits >> 32) * 0xD6E8FEB86659FD93 & _MASK) >> 16
    person, place = divmod(number, _ROUND)
    if place > _AUCTIONS:
        latest = person * _AUCTIONS + _AUCTIONS - 1
        back = latest if bits & 1 else bits >> 3
        auction = max(latest - back % _OPEN_AUCTIONS, 0)
        bidder = person - person % _HOT_BIDDERS if bits & 6 else (bits >> 8) % (person + 1)
        return Bid(auction, bidder, 100 + (bits >> 20) % 1_000_000, due, _BID_EXTRA)
    if place:
        seller = person - person % _SALE if bits & 3 else person
        opening = 100 + (bits >> 20) % 100_000
        return Auction(
            person * _AUCTIONS + place - 1,
            f"item {number}",
            "as good as new",
            opening,
            opening + (bits >> 4) % 500_000,
            due,
            Timestamp(0, (origin + closing(seller, schedule)) * 1000),
            seller,
            (bits >> 12) % _CATEGORIES,
            _AUCTION_EXTRA,
        )
    name, (city, state) = _NAMES[bits % len(_NAMES)], _PLACES[(bits >> 8) % len(_PLACES)]
    email = f"user{person}@example.com"
    return Person(person, name, email, f"{bits:016d}", city, state, due, _PERSON_EXTRA)


def closing(seller: int, schedule: Schedule) -> int:
    """When all the auctions of a seller close."""
    return schedule.due((seller // _SALE + 1) * _SALE * _ROUND) + _CLOSING_MS
