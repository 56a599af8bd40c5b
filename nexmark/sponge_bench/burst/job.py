"""A submitted job of either SDK, seen through Beam's job API."""

import threading
import time

import grpc
from apache_beam.metrics import monitoring_infos
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from google.protobuf.timestamp_pb2 import Timestamp

from sponge_bench.burst import sink

_RPC_SECONDS = 60


class Job:
    """Follows the message stream, which costs the service nothing while it is silent."""

    def __init__(self, endpoint: str, job_id: str) -> None:
        self._id = job_id
        self._channel = grpc.insecure_channel(
            endpoint, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        )
        self._service = job_api_grpc.JobServiceStub(self._channel)
        # Seconds since the epoch, and text.
        self.messages: list[tuple[float, str]] = []
        self.error: str | None = None
        self.ended = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def state(self) -> str:
        request = job_api.GetJobStateRequest(job_id=self._id)
        state = self._service.GetState(request, timeout=_RPC_SECONDS).state
        return str(job_api.JobState.Enum.Name(state))

    def said(self, words: str) -> int:
        """The number of its messages with these words."""
        return sum(words in text for _, text in list(self.messages))

    def cancel(self) -> None:
        self._service.Cancel(job_api.CancelJobRequest(job_id=self._id), timeout=_RPC_SECONDS)
        self.ended.wait(_RPC_SECONDS)

    def metrics(self) -> tuple[dict[str, int], list[str]]:
        """The committed counters and gauges by name, and the sink's receipts."""
        request = job_api.GetJobMetricsRequest(job_id=self._id)
        counters: dict[str, int] = {}
        receipts: list[str] = []
        for info in self._service.GetJobMetrics(request, timeout=_RPC_SECONDS).metrics.committed:
            name = info.labels.get("NAME", "")
            if info.urn == monitoring_infos.USER_COUNTER_URN:
                counters[name] = counters.get(name, 0) + monitoring_infos.extract_counter_value(
                    info
                )
            elif info.urn == monitoring_infos.USER_GAUGE_URN:
                counters[name] = monitoring_infos.extract_gauge_value(info)[1]
            elif name.startswith(sink.RECEIPTS):
                receipts += monitoring_infos.extract_string_set_value(info)
        return counters, receipts

    def close(self) -> None:
        self._channel.close()

    def _follow(self) -> None:
        try:
            request = job_api.JobMessagesRequest(job_id=self._id)
            for event in self._service.GetMessageStream(request):
                if event.HasField("message_response"):
                    message = event.message_response
                    self.messages.append((_seconds(message.time), message.message_text))
                    if message.importance == job_api.JobMessage.JOB_MESSAGE_ERROR:
                        self.error = self.error or message.message_text
        except grpc.RpcError as error:
            self.error = self.error or f"Lost the service: {error.details()}"
        finally:
            self.ended.set()


def _seconds(rfc3339: str) -> float:
    stamp = Timestamp()
    try:
        stamp.FromJsonString(rfc3339)
    except ValueError:
        return time.time()
    return stamp.ToNanoseconds() / 1e9
