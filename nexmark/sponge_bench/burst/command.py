"""Runs NEXMark queries through bursts, on functions and on VMs that boot in 25 s, and reports."""

import argparse
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

from sponge_bench.burst import experiment, plan, report, result, targets
from sponge_bench.burst.trial import Setting
from sponge_bench.common import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_selection(parser, "--queries", plan.QUERIES)
    arguments.add_selection(parser, "--cases", [*plan.CASES, plan.BATCH, *plan.TRACES])
    arguments.add_selection(parser, "--systems", plan.SYSTEMS)
    arguments.add_scale(parser, "the length of each run")
    add = parser.add_argument
    add("--output", type=Path, default=Path(".cache/burst"), help="for runs and the report")
    add("--resume", action="store_true", help="skip the runs that are saved already")
    add("--report-only", action="store_true", help="rebuild the report from the saved runs")
    add("--traces", type=Path, metavar="FOLDER", help="only record the controller's traces, there")


def run(args: argparse.Namespace) -> int:
    if args.scale <= 0:
        raise arguments.misuse("--scale must be positive")
    program = shutil.which(os.environ.get("SPONGE_BIN", "beam-sponge"))
    if not program and not args.report_only:
        raise arguments.misuse("no beam-sponge program; build it and set SPONGE_BIN")
    setting = Setting(os.path.abspath(program or ""), args.output.resolve())
    selection = experiment.Selection(
        args.queries, args.cases, args.systems, args.scale, args.resume
    )
    setting.runs.mkdir(parents=True, exist_ok=True)
    # Job messages are saved with each run.
    logging.getLogger().setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.traces:
            return int(any(r.error for r in experiment.record(selection, setting, args.traces)))
        if not args.report_only:
            experiment.run(selection, setting)
    except KeyboardInterrupt:
        print("Interrupted. The runs that finished are saved.", file=sys.stderr)
        return 130

    results = [r for r in result.load_all(setting.runs) if r.spec.case_name in plan.CASES]
    print(f"\n{report.write(results, setting.folder)}\nSaved in {setting.folder / 'report.md'}")
    return int(any(r.error or targets.is_equal(r, results) is False for r in results))
