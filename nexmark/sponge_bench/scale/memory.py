"""The service's peak memory and the time of jobs that hold far more than --memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sponge_bench.common import tables
from sponge_bench.common.cluster import Cluster
from sponge_bench.common.usage import peak_bytes
from sponge_bench.scale import large_groups, many_keys, side_input
from sponge_bench.scale.outcome import Outcome

_MEMORY_MIB = 256


@dataclass(frozen=True)
class Case:
    """With `also_a_tenth`, it runs at a tenth of its size first, for the ratio of the times."""

    job: Callable[[Cluster, int], Outcome]
    size: int
    unit: str
    also_a_tenth: bool = False

    def measure(self, scale: float) -> Iterator[str]:
        yield tables.head(
            "size", "time", "peak", "of --memory", "the service's CPU", "spilled", "checkpoints"
        )
        times = []
        for share in (0.1, 1) if self.also_a_tenth else (1,):
            size = max(1, round(self.size * scale * share))
            with Cluster(f"--memory={_MEMORY_MIB}M") as cluster:
                outcome = self.job(cluster, size)
                peak_mib, cpu = peak_bytes(cluster.service) / 2**20, cluster.service.cpu_times()
            times.append(outcome.seconds)
            yield tables.row(
                [
                    f"{size:,} {self.unit}",
                    f"{outcome.seconds:.1f} s",
                    f"{peak_mib:.0f} MiB",
                    f"{peak_mib / _MEMORY_MIB:.2f}x",
                    f"{cpu.user + cpu.system:.1f} s",
                    f"{outcome.spilled_bytes / 1e9:.2f} GB",
                    outcome.checkpoints,
                ]
            )
        if self.also_a_tenth:
            yield f"\nThe whole takes {times[1] / times[0]:.1f} times as long as a tenth."


CASES = {
    "hot-key": Case(large_groups.open_session, 2000, "MB"),
    "sessions": Case(many_keys.sessions, 20_000_000, "sessions", also_a_tenth=True),
    "timers": Case(many_keys.timers, 20_000_000, "timers", also_a_tenth=True),
    "side-input": Case(side_input.changing, 600, "s"),
    "batch-group": Case(large_groups.batch, 10_000, "MB", also_a_tenth=True),
}
