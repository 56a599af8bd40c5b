"""Runs NEXMark queries through bursts, on Sponge and on three baselines, and reports."""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from sponge_bench.burst import calibration, cgroups, experiment, plan, report, result, targets
from sponge_bench.burst.trial import Setting
from sponge_bench.common import arguments


def _rate(text: str) -> tuple[str, calibration.Load]:
    query, _, rate = text.partition("=")
    if query not in plan.QUERIES or not rate.isdigit() or not int(rate):
        raise argparse.ArgumentTypeError(f"expected QUERY=EVENTS_PER_SECOND, not {text}")
    return query, calibration.Load(int(rate))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--queries", plan.QUERIES)
    arguments.add_selection(parser, "--cases", [*plan.CASES, plan.OVERHEAD])
    arguments.add_selection(parser, "--systems", plan.SYSTEMS)
    arguments.add_scale(parser, "the length of each run")
    add = parser.add_argument
    add("--share", type=float, default=0.2, help="of a core, for the VM and for each function")
    add("--restrictions", type=int, default=16, help="of the source")
    add("--rates", nargs="+", type=_rate, default=[], metavar="QUERY=N", help="skips calibration")
    add("--repeats", type=int, default=4, help=f"pairs of runs in the case {plan.OVERHEAD}")
    add(
        "--baseline-pause",
        type=int,
        default=plan.PACE_MS,
        metavar="MS",
        help="paces the source of jobs that are not elastic; 0: no pacing",
    )
    add("--cores", type=float, default=1.5, help="that runs side by side are expected to use")
    add("--alone", action="store_true", help="run nothing side by side")
    add("--cgroup", type=Path, help="the folder of the control group to work under")
    add("--output", type=Path, default=Path(".cache/burst"), help="for runs and the report")
    add("--resume", action="store_true", help="skip the bursts that are saved already")
    add("--report-only", action="store_true", help="rebuild the report from the saved runs")


def _measure(args: argparse.Namespace, setting: Setting) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cgroups.Groups(Path(folder), setting.cgroup).close()  # Fails early without permission.
    setting.runs.mkdir(parents=True, exist_ok=True)
    selection = experiment.Selection(
        args.queries,
        args.cases,
        args.systems,
        args.scale,
        args.share,
        args.restrictions,
        args.repeats,
        args.baseline_pause,
        args.resume,
    )
    queries = selection.needed_queries()
    loads = {query: load for query, load in args.rates if query in queries}
    unknown = [query for query in queries if query not in loads]
    loads |= calibration.calibrate(unknown, args.share, args.restrictions, setting)
    experiment.run(selection, loads, setting)


def run(args: argparse.Namespace) -> int:
    if args.share < 0.05 or args.scale <= 0 or args.restrictions < 1:
        raise arguments.misuse(
            "--share must be at least 0.05, and --scale and --restrictions positive"
        )
    program = shutil.which(os.environ.get("SPONGE_BIN", "beam-sponge"))
    if not program and not args.report_only:
        raise arguments.misuse("no beam-sponge program; build it and set SPONGE_BIN")
    cores = 0 if args.alone else args.cores
    setting = Setting(os.path.abspath(program or ""), args.output.resolve(), args.cgroup, cores)
    # Job messages are saved with each run.
    logging.getLogger().setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not args.report_only:
            _measure(args, setting)
    except cgroups.CgroupError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The runs that finished are saved.", file=sys.stderr)
        return 130

    results = result.load_all(setting.runs)
    if not results:
        raise arguments.misuse(f"no runs in {setting.runs}")
    print(f"\n{report.write(results, setting.folder)}\nSaved in {setting.folder / 'report.md'}")
    return int(any(r.error or targets.is_equal(r, results) is False for r in results))
