"""A burst that lasts goes to VMs of the stand-in for EC2, and none is left behind."""

import contextlib
import signal

import pytest

from kit.cloud import call
from kit.cluster import Cluster, settle
from kit.jobs import checkpoint, gauge
from kit.outputs import results
from kit.programs import server
from kit.sources import Burst
from kit.stateful import RATE, every_kind_of_state, expected_of_every_kind
from kit.waiting import wait_for


class Rented(contextlib.ExitStack):
    """A stream that needs more than its one slot, on a service whose VMs are nearly free."""

    def __init__(self, folder, count, *flags, faults=None, boot_time=1):
        super().__init__()
        self.cloud = self.enter_context(server("local-cloud", f"--boot-time={boot_time}"))
        call(self.cloud, "PUT", "faults", faults or {})
        vms = ["--ec2-template=small", "--vm-slots=2", "--vm-price=0.005"]
        self.service = self.enter_context(
            Cluster(folder / "data", f"--local-cloud={self.cloud}", *vms)
        )
        self.source = Burst(folder, count, RATE, cost=0.007, held=True)
        pipeline = self.service.pipeline("--streaming", "--max_slots=3", "--max_vms=1", *flags)
        every_kind_of_state(pipeline, self.source)
        self.run = self.service.run(pipeline)
        self.source.begin()

    def states(self):
        return [vm["state"] for vm in call(self.cloud, "GET", "vms")]


def test_vms_take_over_from_functions_and_outlive_neither_notice_nor_job(tmp_path):
    count = 30 * RATE
    with Rented(tmp_path, count, "--max_functions=2", "--warm_functions=2") as job:
        job.run.wait_until_it_says("cheaper than functions")
        settle(job.run, 1)
        wait_for(lambda: gauge(job.run, "functions") == 0, "the functions to go")
        assert call(job.cloud, "POST", "vms/strike", {"kind": "reclaim"})["vm"]
        wait_for(lambda: job.states() == ["terminated", "running"], "its successor")
        job.source.release()
        assert results(job.run) == expected_of_every_kind(count)
        assert job.run.count("read_away") > 0 and job.run.count("rollbacks") == 0
        assert job.run.count("vm_microdollars") > 0
        wait_for(lambda: set(job.states()) == {"terminated"}, "the VMs to end")


@pytest.mark.conformance
def test_no_capacity_is_reported_and_a_restart_leaves_no_orphan(tmp_path):
    count = 20 * RATE
    with Rented(tmp_path, count, "--max_functions=0", faults={"no_capacity": True}) as job:
        assert "another instance type" in job.run.wait_until_it_says("InsufficientInstanceCapacity")
        call(job.cloud, "PUT", "faults", {})
        settle(job.run, 1)
        checkpoint(job.run)
        job.service.restart()
        wait_for(lambda: job.states()[0] == "terminated", "the orphan to end")
        checkpoint(job.run)
        job.source.release()
        assert results(job.run) == expected_of_every_kind(count)
        job.service.stop(signal.SIGTERM)
        wait_for(lambda: set(job.states()) == {"terminated"}, "the VMs to end")


@pytest.mark.conformance
def test_a_vm_that_dies_as_it_boots_is_noticed_and_replaced(tmp_path):
    with Rented(tmp_path, 100 * RATE, "--max_functions=0", boot_time=600) as job:
        wait_for(lambda: job.run.count("vm_milliseconds") > 1000, "a VM")
        assert call(job.cloud, "POST", "vms/strike", {"kind": "kill"})["vm"]
        job.run.wait_until_it_says("has ended before it joined")
        wait_for(lambda: job.states() == ["terminated", "pending"], "its successor")


@pytest.mark.conformance
@pytest.mark.timeout(300)
def test_vms_are_given_back_after_the_burst(tmp_path):
    with Rented(tmp_path, 10 * RATE, "--max_functions=0") as job:
        settle(job.run, 1)
        wait_for(lambda: job.run.count("vm_milliseconds") > 30_000, "half of the least bill")
        wait_for(lambda: job.states() == ["terminated"], "the VM to be given back")
        job.source.release()
        assert results(job.run) == expected_of_every_kind(10 * RATE)
        assert job.run.said("from 1 to 0 VMs") and job.run.count("rollbacks") == 0
