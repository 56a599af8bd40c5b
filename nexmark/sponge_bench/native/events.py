"""NEXMark's events as one table, in the proportions and with the skew of Beam's generator."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

PERSON, AUCTION, BID = range(3)
_PER_SECOND = 10_000
_STATES = pa.array(["AZ", "CA", "ID", "OR", "WA", "WY"])
_NAMES = pa.array(f"{a} {b}" for a in ("Peter", "Paul", "Julie") for b in ("Shultz", "Abrams"))
_EXTRAS = pa.array(f"{n:068}" for n in range(1000))

Numbers = npt.NDArray[np.int64]


def generate(first: int, count: int) -> pa.RecordBatch:
    """Of 50 events, one is a person, three are auctions, and the rest are bids.

    `id` is that of a person or an auction, and for a bid that of its auction. `person` is the
    seller or the bidder.
    """
    random, numbers = np.random.default_rng(first), np.arange(first, first + count)
    epoch, offset = np.divmod(numbers, 50)
    kind = np.select([offset == 0, offset < 4], [PERSON, AUCTION], BID)
    last_auction = 3 * epoch + np.clip(offset - 1, 0, 2)

    def recent(last: Numbers, active: int, cold_one_in: int) -> Numbers:
        cold = np.maximum(0, last - random.integers(-10, active, count))
        return np.where(random.integers(cold_one_in, size=count) > 0, last // 100 * 100, cold)

    times = numbers * 1000 // _PER_SECOND
    ids = np.select(
        [kind == PERSON, kind == AUCTION], [epoch, last_auction], recent(last_auction, 100, 2)
    )
    columns = {
        "kind": kind.astype(np.int8),
        "time": times,
        "id": ids,
        "person": recent(epoch, 1000, 4),
        "price": np.round(100 * 10 ** (6 * random.random(count))).astype(np.int64),
        "category": 10 + random.integers(5, size=count),
        "expires": times + 1 + random.integers(333, size=count),
        "state": _STATES.take(pa.array(random.integers(6, size=count), mask=kind != PERSON)),
        "name": _NAMES.take(pa.array(random.integers(6, size=count), mask=kind != PERSON)),
        "extra": _EXTRAS.take(random.integers(1000, size=count)),
    }
    return pa.record_batch(columns)
