"""Kinesalite on loopback, behind a proxy that has the faults of the real Kinesis."""

import base64
import collections
import contextlib
import json
import random
import subprocess
import threading
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kit.waiting import wait_for

_FOLDER = Path(__file__).parents[2] / ".cache" / "kinesis"
_SERVE = """
const server = require("kinesalite")({createStreamMs: 0, updateStreamMs: 50, shardLimit: 1000});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
"""
_HEADERS = {
    "Content-Type": "application/x-amz-json-1.1",
    "Authorization": "AWS4-HMAC-SHA256 Credential=a, Signature=b, SignedHeaders=c",
    "X-Amz-Date": "20240101T000000Z",
}
THROTTLED = "ProvisionedThroughputExceededException"
# For the service.
KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}


class Kinesis(contextlib.ExitStack):
    """Its own methods meet no fault."""

    def __init__(self):
        super().__init__()
        node = subprocess.Popen(["node", "-e", _SERVE], cwd=_FOLDER, stdout=subprocess.PIPE)
        self.enter_context(node)
        self.callback(node.kill)
        self._url = f"http://127.0.0.1:{int(node.stdout.readline())}"
        # Kinesalite's iterators can pass a record whose put is still under way.
        self._one_at_a_time = threading.Lock()
        self._random = random.Random(0)
        # The share of requests that fail in a way that passes, and how often each way was taken.
        self.fault_rate, self.faults = 0.0, collections.Counter()
        # By action: the status and the code of every answer, or what changes the real one.
        self.refusals, self.rewrites = {}, {}

        proxy = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self.callback(proxy.shutdown)
        self.where = {"region": "eu-west-1", "endpoint": f"http://127.0.0.1:{proxy.server_port}"}

    def _handler(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, reply = answer(self.headers["X-Amz-Target"].partition(".")[2], request)
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Type", _HEADERS["Content-Type"])
                    self.end_headers()
                    self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_):
                pass

        return Handler

    def _send(self, action, request):
        headers = {**_HEADERS, "X-Amz-Target": f"Kinesis_20131202.{action}"}
        request = urllib.request.Request(self._url, json.dumps(request).encode(), headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with self._one_at_a_time, direct.open(request, timeout=10) as reply:
                return reply.status, json.loads(reply.read() or "{}")
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def _answer(self, action, request):
        if refusal := self.refusals.get(action):
            return refusal[0], {"__type": refusal[1], "message": "No."}
        if self._random.random() < self.fault_rate:
            special = {"GetRecords": ["ExpiredIteratorException"], "PutRecords": ["partial"] * 3}
            fault = self._random.choice([THROTTLED, "InternalFailure", *special.get(action, [])])
            self.faults[action, fault] += 1
            if fault == "partial":
                return self._put_some(request)
            return 500 if fault == "InternalFailure" else 400, {"__type": fault, "message": "No."}
        status, reply = self._send(action, request)
        return status, self.rewrites.get(action, lambda same: same)(reply)

    def _put_some(self, request):
        is_taken = [
            index == 0 or self._random.random() < 0.5 for index, _ in enumerate(request["Records"])
        ]
        taken = [record for record, it in zip(request["Records"], is_taken, strict=True) if it]
        outcomes = iter(self.call("PutRecords", **{**request, "Records": taken})["Records"])
        refused = {"ErrorCode": THROTTLED, "ErrorMessage": "Rate exceeded."}
        records = [next(outcomes) if it else refused for it in is_taken]
        return 200, {"FailedRecordCount": is_taken.count(False), "Records": records}

    def call(self, action, **request):
        status, reply = self._send(action, request)
        assert status == 200, reply
        return reply

    def _change(self, action, stream, **request):
        self.call(action, StreamName=stream, **request)
        wait_for(lambda: self._describe(stream)["StreamStatus"] == "ACTIVE", "the stream")

    def _describe(self, stream):
        return self.call("DescribeStream", StreamName=stream)["StreamDescription"]

    def stream(self, shards=2):
        name = uuid.uuid4().hex
        self._change("CreateStream", name, ShardCount=shards)
        return name

    def _open_shards(self, stream):
        """In the order of their keys."""
        shards = self._describe(stream)["Shards"]
        shards = [it for it in shards if "EndingSequenceNumber" not in it["SequenceNumberRange"]]
        return sorted(shards, key=lambda shard: int(shard["HashKeyRange"]["StartingHashKey"]))

    def split(self, stream, index):
        shard = self._open_shards(stream)[index]
        middle = str(sum(map(int, shard["HashKeyRange"].values())) // 2)
        self._change("SplitShard", stream, ShardToSplit=shard["ShardId"], NewStartingHashKey=middle)

    def merge(self, stream, index):
        """With its successor."""
        one, other = (shard["ShardId"] for shard in self._open_shards(stream)[index : index + 2])
        self._change("MergeShards", stream, ShardToMerge=one, AdjacentShardToMerge=other)

    def put(self, stream, pairs):
        """Each is a key, and bytes or what JSON can hold."""
        for start in range(0, len(pairs), 500):
            records = []
            for key, data in pairs[start : start + 500]:
                data = data if isinstance(data, bytes) else json.dumps(data).encode()
                records.append({"PartitionKey": str(key), "Data": base64.b64encode(data).decode()})
            self.call("PutRecords", StreamName=stream, Records=records)

    def follow(self, stream):
        """Returns a function that gives the key and the JSON of each record so far."""
        start = {"StreamName": stream, "ShardIteratorType": "TRIM_HORIZON"}
        iterators = [
            self.call("GetShardIterator", ShardId=shard["ShardId"], **start)["ShardIterator"]
            for shard in self._open_shards(stream)
        ]
        seen = []

        def so_far():
            for index, iterator in enumerate(iterators):
                page = self.call("GetRecords", ShardIterator=iterator)
                iterators[index] = page["NextShardIterator"]
                for record in page["Records"]:
                    seen.append(
                        (record["PartitionKey"], json.loads(base64.b64decode(record["Data"])))
                    )
            return seen

        return so_far
