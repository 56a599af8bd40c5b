"""The cost of a day with bursts, from a run's invocations and list prices in us-east-1.

The VM's share of a core stands for one vCPU of an r5, and a function's for one of 1,769 MB.
"""

import statistics
from dataclasses import dataclass

from sponge_bench.burst import plan
from sponge_bench.burst.result import Invocation, Result

BURST_SHARE = 0.05
REFRESH_SECONDS = 180

_DAY = 86_400
VCPU_DAY = 0.063 * 24
_FUNCTION_SECOND = 0.0000166667 * 1769 / 1024
_REQUEST = 0.20 / 1e6
# A refresh does no work, so it is short, and it comes about a period after the last invocation.
_LONGEST_REFRESH_SECONDS = 3
_EARLIEST_REFRESH_SECONDS = 0.8 * REFRESH_SECONDS


@dataclass(frozen=True)
class Day:
    """Dollars for functions and rented VMs."""

    bursts: float
    rest: float
    refresh: float

    @property
    def total(self) -> float:
        """With the VM."""
        return VCPU_DAY + self.bursts + self.rest + self.refresh


def refreshes(results: list[Result]) -> list[Invocation]:
    """The invocations that kept a pool warm in a run with no burst."""
    found = []
    for result in results:
        if result.spec.case == plan.STEADY and result.invocations:
            earliest = min(each.start for each in result.invocations) + _EARLIEST_REFRESH_SECONDS
            found += [
                each
                for each in result.invocations
                if each.start > earliest and each.seconds < _LONGEST_REFRESH_SECONDS
            ]
    return found


def day(result: Result, measured_refreshes: list[Invocation]) -> Day:
    """With no refresh measured, each is priced as one of the run's cold starts, which cost more."""
    profile = result.spec.profile
    settled = profile.lead / 2  # Before that, each stage's first bundle sets it up.
    samples = measured_refreshes or [each for each in result.invocations if each.cold]
    seconds = statistics.fmean(each.seconds for each in samples) if samples else 0.0
    return Day(
        bursts=_bill(result, profile.lead, float("inf")) / profile.burst * BURST_SHARE * _DAY,
        rest=_bill(result, settled, profile.lead)
        / (profile.lead - settled)
        * (1 - BURST_SHARE)
        * _DAY,
        refresh=result.pool() * (seconds * _FUNCTION_SECOND + _REQUEST) * _DAY / REFRESH_SECONDS,
    )


def measured_over_provisioning(over: Result) -> float | None:
    """A day of the VM that the over-provisioned run would have filled to 70 % in its burst."""
    cores = over.vm_cores(over.spec.profile.lead, over.spec.profile.burst_end)
    return cores / over.spec.share / plan.TARGET_USE * VCPU_DAY if cores else None


def _bill(result: Result, start: float, end: float) -> float:
    rented = sum(max(min(last, end) - max(first, start), 0) for first, last in result.vms)
    return rented / _DAY * VCPU_DAY + sum(
        max(min(each.end, end) - max(each.start, start), 0) * _FUNCTION_SECOND
        + (start <= each.start < end) * _REQUEST
        for each in result.invocations
    )
