"""The cost of a day with bursts, from runs' invocations and list prices in us-east-1.

A slot stands for one vCPU of an r5, and a function for one of 1,769 MB.
"""

from dataclasses import dataclass

from sponge_bench.burst.result import Result

BURST_SHARE = 0.05

_DAY = 86_400
_VCPU_DAY = 0.063 * 24
_FUNCTION_SECOND = 0.0000166667 * 1769 / 1024
_REQUEST = 0.20 / 1e6


@dataclass(frozen=True)
class Day:
    """In dollars. `rest` has the warm pool and the false alarms."""

    vms: float
    bursts: float
    rest: float
    over_provisioned: float

    @property
    def ratio(self) -> float:
        return (self.vms + self.bursts + self.rest) / self.over_provisioned


def day(burst: Result, rest: Result) -> Day:
    """The bill of the run at `rest` is taken to grow with the warm pool."""
    profile, case = burst.spec.profile, burst.spec.case
    vms = (case.slots + case.workers) * _VCPU_DAY
    at_rest = _bill(rest, 0) / rest.spec.profile.seconds * burst.spec.pool / rest.spec.pool
    return Day(
        vms=vms,
        bursts=_bill(burst, profile.lead) / profile.burst * BURST_SHARE * _DAY,
        rest=at_rest * (1 - BURST_SHARE) * _DAY,
        over_provisioned=profile.factor * vms,
    )


def function_seconds(result: Result, start: float) -> float:
    """From `start` on."""
    return sum(max(each.end - max(each.start, start), 0) for each in result.invocations)


def _bill(result: Result, start: float) -> float:
    rented = sum(max(last - max(first, start), 0) for first, last in result.vms)
    requests = sum(each.start >= start for each in result.invocations)
    functions = function_seconds(result, start) * _FUNCTION_SECOND + requests * _REQUEST
    return functions + rented / _DAY * _VCPU_DAY
