"""IAM authentication, against a broker that records the tokens which MSK would verify."""

import base64
import contextlib
import hashlib
import hmac
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from beam_sponge.transforms import ReadKafka, WriteKafka
from kit.kafka import Broker, numbers
from kit.services import Service
from kit.waiting import wait_for

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(240)]

SECRET, SESSION = "se/cr+et", "a+b/c=="
ENV = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_SESSION_TOKEN": SESSION,
    "AWS_REGION": "eu-west-1",
}


def verify(token):
    """By the rules of Signature Version 4."""
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    assert (url.netloc, query["Action"]) == (
        "kafka.eu-west-1.amazonaws.com",
        "kafka-cluster:Connect",
    )
    assert query["X-Amz-Security-Token"] == SESSION
    scope = f"{query['X-Amz-Date'][:8]}/eu-west-1/kafka-cluster/aws4_request"
    assert query["X-Amz-Credential"] == f"testing/{scope}"
    canonical = urlencode(sorted(query.items()), quote_via=quote)
    request = f"GET\n/\n{canonical}\nhost:{url.netloc}\n\nhost\n{hashlib.sha256().hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert signature == key.hex()


def test_a_source_its_group_and_a_sink_log_in_with_signed_tokens(tmp_path):
    tokens = tmp_path / "tokens"
    with contextlib.closing(Broker(tmp_path, tokens=tokens)) as broker, Service(env=ENV) as service:
        source, sink = broker.topic(1), broker.topic(1)
        broker.send(source, numbers(range(10)))
        properties = {"sasl.mechanism": "AWS_MSK_IAM", "ssl.ca.location": str(broker.certificate)}
        address, pipeline = broker.secure_address, service.pipeline("--streaming")
        rows = pipeline | ReadKafka(
            address, source, schema="n INT", group="g", properties=properties
        )
        rows | WriteKafka(address, sink, transactional_id="t", properties=properties)
        result, written = pipeline.run(), broker.follow(sink, 1)
        wait_for(
            lambda: len(written()) == 10 and broker.committed("g", source) == 10, "all records"
        )
        result.cancel()
    assert tokens.read_text()
    for token in tokens.read_text().split():
        verify(token)
