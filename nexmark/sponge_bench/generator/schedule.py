"""When each event is due, in whole milliseconds after the origin."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

TICK_MS = 250


@dataclass(frozen=True)
class Profile:
    """A burst between a lead and a tail, in seconds. `rate` is the events per second at rest."""

    shape: str
    rate: int
    factor: int
    lead: int
    burst: int
    tail: int

    @staticmethod
    def with_pause(rate: int, seconds: int, pause: int) -> "Profile":
        """Events for `seconds`, and then none for `pause` seconds, in which the job stays alive."""
        return Profile("step", rate, factor=0, lead=seconds, burst=pause, tail=1)

    @property
    def burst_end(self) -> int:
        return self.lead + self.burst

    @property
    def seconds(self) -> int:
        return self.burst_end + self.tail

    def rate_at(self, second: float) -> float:
        if not self.lead <= second < self.burst_end:
            return self.rate
        phase = (second - self.lead) / self.burst
        height = {
            "steady": 0.0,
            "step": 1.0,
            "sine": (1 - math.cos(4 * math.pi * phase)) / 2,  # Two waves.
        }[self.shape]
        return self.rate * (1 + (self.factor - 1) * height)


class Schedule:
    """Spreads the events of each tick evenly over it."""

    def __init__(self, profile: Profile) -> None:
        tick = TICK_MS / 1000
        middles = ((index + 0.5) * tick for index in range(profile.seconds * 1000 // TICK_MS))
        totals = accumulate((profile.rate_at(second) * tick for second in middles), initial=0.0)
        # The number of each tick's first event, and then the number of events.
        self.firsts = [round(total) for total in totals]
        self.events = self.firsts[-1]

    def due(self, number: int) -> int:
        """Numbers past the last event are due when the schedule ends."""
        firsts = self.firsts
        tick = bisect_right(firsts, number) - 1
        if number >= self.events:
            return tick * TICK_MS
        first = firsts[tick]
        return tick * TICK_MS + (number - first) * TICK_MS // (firsts[tick + 1] - first)

    def due_by(self, millis: int) -> int:
        """How many events are due at or before that time."""
        if millis < 0:
            return 0
        tick, into = divmod(millis, TICK_MS)
        if tick >= len(self.firsts) - 1:
            return self.events
        first = self.firsts[tick]
        return first + ((into + 1) * (self.firsts[tick + 1] - first) + TICK_MS - 1) // TICK_MS
