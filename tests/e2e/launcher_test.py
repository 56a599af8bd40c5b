"""SpongeRunner as a user meets it: a script with no endpoint, and so a private service."""

import os
import pty
import select
import signal

import pytest

from kit.waiting import PATIENCE, wait_for

both_kinds_of_worker = pytest.mark.parametrize(
    "flags", [[], ["--fresh_workers"]], ids=["forked", "fresh"]
)

# Its DoFn starts a process of its own, then waits for a file named `release`.
WAITING_JOB = """
    def wait(_):
        import subprocess
        subprocess.Popen(["sleep", "600"])
        open("started", "w").close()
        while not os.path.exists("release"):
            time.sleep(0.02)

    with beam.Pipeline(options=options) as p:
        p | beam.Create([0]) | beam.Map(wait)
"""


@both_kinds_of_worker
def test_workers_share_the_launching_process_s_surroundings(script, tmp_path, flags):
    (script.folder / "sibling.py").write_text("def shout(text): return text.upper()\n")
    (script.folder / "imported_late.py").write_text("MARK = '!'\n")
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "input.txt").write_text("one\ntwo\n")
    script.env["INHERITED"] = "a"
    output, errors = script.run(
        """
        import sibling
        os.environ["SET_BY_SCRIPT"] = "b"
        print("before")

        def decorate(line):
            import imported_late
            return line + imported_late.MARK + os.environ["INHERITED"] + os.environ["SET_BY_SCRIPT"]

        with beam.Pipeline(options=options) as p:
            lines = p | beam.io.ReadFromText("input.txt") | beam.Map(sibling.shout)
            lines | beam.Map(decorate) | beam.Map(print)
            lines | beam.io.WriteToText("output", num_shards=1, shard_name_template="")
        print("after")
        """,
        *flags,
        cwd=elsewhere,
    )
    assert sorted(output.split()) == ["ONE!ab", "TWO!ab", "after", "before"]
    assert sorted((elsewhere / "output").read_text().split()) == ["ONE", "TWO"]
    assert "Traceback" not in errors
    assert script.leftovers() == []


def test_each_slot_has_a_process_of_this_interpreter(script):
    output, _ = script.run(
        """
        os.mkdir("seen")

        def identify(_):
            open(f"seen/{os.getpid()}", "w").close()
            if len(os.listdir("seen")) < 3:
                time.sleep(0.1)
            return os.getpid(), sys.executable

        own_pid, own_python = os.getpid(), sys.executable
        with beam.Pipeline(options=options) as p:
            (
                p
                | beam.Create(range(600))
                | beam.Map(identify)
                | beam.Distinct()
                | beam.MapTuple(lambda pid, python: print(pid != own_pid, python == own_python))
            )
        """,
        "--sponge_slots=3",
        "--max_bundle_size=5",
    )
    assert output.splitlines() == ["True True"] * 3


@pytest.mark.parametrize(
    ("setup", "forked"),
    [
        ("", True),
        ("import threading; threading.Thread(target=signal.pause, daemon=True).start()", False),
        ("held = open(__file__)", False),
    ],
    ids=["plain", "thread", "open file"],
)
def test_workers_are_forked_only_when_nothing_would_be_shared(script, setup, forked):
    (script.folder / "stamp.py").write_text("import os\nIMPORTED_BY = os.getpid()\n")
    output, _ = script.run(
        f"""
        import stamp
        {setup}
        with beam.Pipeline(options=options) as p:
            p | beam.Create([os.getpid()]) | beam.Map(lambda pid: print(pid == stamp.IMPORTED_BY))
        """,
        "--sponge_slots=1",
    )
    assert output.split() == [str(forked)]


def test_a_script_runs_one_job_after_another(script):
    output, _ = script.run(
        """
        import atexit
        atexit.register(print, "exit")
        for word in ("first", "second"):
            with beam.Pipeline(options=options) as p:
                p | beam.Create([word]) | beam.Map(print)
        """,
        "--sponge_slots=1",
    )
    assert output.split() == ["first", "second", "exit"]
    assert script.leftovers() == []


def test_a_failed_job_fails_the_script_and_leaves_nothing(script):
    _, errors = script.run(
        """
        with beam.Pipeline(options=options) as p:
            p | beam.Create([0]) | "Divide" >> beam.Map(lambda n: 1 / n)
        """,
        status=1,
    )
    raised = errors[errors.index("JobError") :]
    assert "ZeroDivisionError" in raised
    assert "Divide" in raised
    assert script.leftovers() == []


@both_kinds_of_worker
def test_ctrl_c_leaves_nothing(script, flags):
    process = script.start(WAITING_JOB, *flags)
    wait_for((script.folder / "started").exists, "the job to start")
    assert len(script.processes()) > 2
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate()
    assert "KeyboardInterrupt" in errors
    assert script.leftovers() == []


@both_kinds_of_worker
def test_a_killed_script_leaves_nothing(script, flags):
    process = script.start(WAITING_JOB, *flags)
    wait_for((script.folder / "started").exists, "the job to start")
    process.kill()
    wait_for(lambda: not script.leftovers(), "the script's processes and files to go")
    process.communicate()


def test_a_job_that_is_not_waited_for_is_cancelled_with_a_warning(script):
    _, errors = script.run(
        """
        p = beam.Pipeline(options=options)
        p | beam.Create([600]) | beam.Map(lambda seconds: time.sleep(seconds))
        p.run()
        """
    )
    assert "wait_until_finish" in errors
    assert script.leftovers() == []


def test_a_long_batch_job_shows_progress_on_a_terminal(script):
    screen, terminal = pty.openpty()
    process = script.start(WAITING_JOB, stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"elements" not in shown:
        assert select.select([screen], [], [], PATIENCE)[0], f"the terminal shows only {shown}"
        shown += os.read(screen, 4096)
    (script.folder / "release").touch()
    process.communicate()
    os.close(screen)
    assert process.returncode == 0
    assert b"stages done" in shown
    assert b"/0 stages" not in shown


def test_a_missing_service_is_named(script):
    # Whatever is bound but does not listen refuses connections.
    _, errors = script.run(
        """
        import socket
        from apache_beam.options.pipeline_options import PortableOptions
        closed = socket.socket()
        closed.bind(("127.0.0.1", 0))
        options.view_as(PortableOptions).job_endpoint = "127.0.0.1:%d" % closed.getsockname()[1]
        with beam.Pipeline(options=options) as p:
            p | beam.Create([0])
        """,
        status=1,
    )
    assert "No job service answers at 127.0.0.1:" in errors
    assert script.leftovers() == []
