"""Worker pools, which the service asks for SDK workers on the launching machine."""

import contextlib
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import grpc
from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.portability.api import beam_fn_api_pb2_grpc as fn_api_grpc
from apache_beam.portability.api import beam_runner_api_pb2 as runner_api
from apache_beam.runners.worker import sdk_worker_main, worker_pool_main
from apache_beam.utils import thread_pool_executor

from beam_sponge.forks import ForkServer
from beam_sponge.program import find_program
from beam_sponge.workspace import Process, Workspace

# The parameter of an external environment that opens our pool.
SECRET_PARAM = "sponge_secret"
_REFUSAL = "This worker pool serves only the service that its job was submitted to."
# How long a worker that is told to stop has for its DoFns' teardown.
_TEARDOWN_SECONDS = 10
# A worker creates this file once it has connected.
_READY_FILE = "ready"
_LOWEST_PRIORITY = 19


@contextlib.contextmanager
def serve(
    pool: fn_api_grpc.BeamFnExternalWorkerPoolServicer,
) -> Iterator[runner_api.ExternalPayload]:
    """Serves a pool on a free loopback port, and gives what the service needs to use it."""
    guarded = _Guarded(pool)
    # The standard executor refuses work once the main thread ends, before jobs are cancelled.
    server = grpc.server(thread_pool_executor.shared_unbounded_instance())
    fn_api_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(guarded, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        # With `in_launcher`, the service ends the job when the pool has gone.
        params = {SECRET_PARAM: guarded.secret, "in_launcher": ""}
        yield runner_api.ExternalPayload(endpoint={"url": f"127.0.0.1:{port}"}, params=params)
    finally:
        server.stop(grace=None).wait()


class _Guarded(fn_api_grpc.BeamFnExternalWorkerPoolServicer):
    """Keeps the other users of the machine from a pool, whose workers run the caller's code.

    The job's service may run as any user, so it is known by a secret that is in the pipeline.
    Only a request for a new worker carries that. Later ones must come on the same connection.
    """

    def __init__(self, pool: fn_api_grpc.BeamFnExternalWorkerPoolServicer) -> None:
        self.secret = secrets.token_hex(16)
        self._pool = pool
        self._callers: dict[str, str] = {}

    def StartWorker(self, request: fn_api.StartWorkerRequest, context: grpc.ServicerContext) -> Any:
        shown = request.params.get(SECRET_PARAM, "")
        if secrets.compare_digest(shown.encode(), self.secret.encode()):
            self._callers[request.worker_id] = context.peer()
        elif isinstance(self._pool, ProcessPool) and _is_about_priority(request):
            self._check_caller(request.worker_id, context)
        else:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, _REFUSAL)
        return self._pool.StartWorker(request, context)

    def StopWorker(self, request: fn_api.StopWorkerRequest, context: grpc.ServicerContext) -> Any:
        self._check_caller(request.worker_id, context)
        del self._callers[request.worker_id]
        return self._pool.StopWorker(request, context)

    def _check_caller(self, worker_id: str, context: grpc.ServicerContext) -> None:
        if self._callers.get(worker_id) != context.peer():
            context.abort(grpc.StatusCode.PERMISSION_DENIED, _REFUSAL)


def _is_about_priority(request: fn_api.StartWorkerRequest) -> bool:
    """The service asks for a worker a second time to have its priority lowered."""
    return bool(request.params.get("priority") == "low")


def thread_pool(options: PipelineOptions) -> fn_api_grpc.BeamFnExternalWorkerPoolServicer:
    """Beam's loopback pool, whose workers are threads of this process."""
    return worker_pool_main.BeamFnExternalWorkerPoolServicer(
        state_cache_size=sdk_worker_main._get_state_cache_size_bytes(options),
        data_buffer_time_limit_ms=sdk_worker_main._get_data_buffer_time_limit_ms(
            options.view_as(DebugOptions).experiments or []
        ),
    )


class ProcessPool(fn_api_grpc.BeamFnExternalWorkerPoolServicer):
    """Starts each worker as a process with our interpreter, imports, folder and environment.

    Workers come from `forks` if it is given, else from `beam-sponge boot`. The service cannot
    see a process die before it connects, so the pool reports that through `start_failure`.
    """

    def __init__(
        self, workspace: Workspace, forks: ForkServer | None, start_failure: Future[str]
    ) -> None:
        self._workspace = workspace
        self._forks = forks
        self._start_failure = start_failure
        self._program = find_program()
        self._cwd = os.getcwd()
        self._env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "SPONGE_PYTHON": sys.executable,
            "SPONGE_PYTHON_MAIN": "beam_sponge.worker",
        }
        self._lock = threading.Lock()
        self._started: list[_Worker] = []
        self._by_id: dict[str, _Worker] = {}

    def StartWorker(
        self, request: fn_api.StartWorkerRequest, context: grpc.ServicerContext
    ) -> fn_api.StartWorkerResponse:
        with self._lock:
            if _is_about_priority(request):
                if known := self._by_id.get(request.worker_id):
                    known.give_way()
                return fn_api.StartWorkerResponse()
            home = self._workspace.path / f"worker-{len(self._started)}"
            try:
                home.mkdir(exist_ok=True)
                process = self._spawn(request, home)
            except OSError as error:
                return fn_api.StartWorkerResponse(error=f"cannot start an SDK process: {error}")
            worker = _Worker(self._workspace, process, home / _READY_FILE, self._fail)
            self._started.append(worker)
            self._by_id[request.worker_id] = worker
        return fn_api.StartWorkerResponse()

    def StopWorker(
        self, request: fn_api.StopWorkerRequest, context: grpc.ServicerContext
    ) -> fn_api.StopWorkerResponse:
        with self._lock:
            if worker := self._by_id.pop(request.worker_id, None):
                worker.stop()
        return fn_api.StopWorkerResponse()

    def close(self) -> None:
        """Stops every worker and waits for it. The pool must no longer be served."""
        for worker in self._by_id.values():
            worker.stop()
        for worker in self._started:
            worker.join()

    def _spawn(self, request: fn_api.StartWorkerRequest, home: Path) -> Process:
        env = {
            "WORKER_ID": request.worker_id,
            "SPONGE_READY_FILE": str(home / _READY_FILE),
            "SPONGE_SHARED_DIR": str(self._workspace.path),
        }
        if self._forks:
            return self._forks.fork(request.provision_endpoint.url, env)
        return subprocess.Popen(
            [
                self._program,
                "boot",
                f"--id={request.worker_id}",
                f"--provision_endpoint={request.provision_endpoint.url}",
                f"--semi_persist_dir={home}",
            ],
            cwd=self._cwd,
            env={**self._env, **env},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _fail(self, reason: str) -> None:
        with self._lock:
            if not self._start_failure.done():
                self._start_failure.set_result(reason)


class _Worker:
    """One SDK process, and the thread that waits for it."""

    def __init__(
        self,
        workspace: Workspace,
        process: Process,
        ready_file: Path,
        on_start_failure: Callable[[str], None],
    ) -> None:
        workspace.watch(process)
        self._workspace = workspace
        self._process = process
        self._ready_file = ready_file
        self._on_start_failure = on_start_failure
        self._stopping = False
        self._deadline = threading.Timer(_TEARDOWN_SECONDS, self._process.kill)
        self._deadline.daemon = True
        self._waiter = threading.Thread(target=self._wait, name="sponge-worker", daemon=True)
        self._waiter.start()

    def stop(self) -> None:
        """A connected worker exits when its control stream ends; any other has nothing to save."""
        self._stopping = True
        if self._ready_file.exists():
            # No thread can start while the interpreter exits.
            with contextlib.suppress(RuntimeError):
                self._deadline.start()
                return
        self._process.kill()

    def give_way(self) -> None:
        """Leaves the processor to the streams of other jobs."""
        if self._waiter.is_alive():
            with contextlib.suppress(OSError):
                os.setpriority(os.PRIO_PGRP, self._process.pid, _LOWEST_PRIORITY)
                # Linux may share the processor among sessions first, and the worker has its own.
                Path(f"/proc/{self._process.pid}/autogroup").write_text(str(_LOWEST_PRIORITY))

    def join(self) -> None:
        self._waiter.join()

    def _wait(self) -> None:
        status = self._workspace.wait(self._process)
        self._deadline.cancel()
        if not self._stopping and not self._ready_file.exists():
            self._on_start_failure(
                f"An SDK process exited with status {status} before it connected. "
                "Its own error is above, on standard error."
            )
