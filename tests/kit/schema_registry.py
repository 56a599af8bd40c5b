"""A mock of Confluent's schema registry, and its wire format by way of fastavro."""

import base64
import io
import json
import urllib.parse

import fastavro

from kit.http_mock import HttpMock

_USER, PASSWORD = "reader", "open@sesame"


def _reply(body, status=200):
    return status, {}, json.dumps(body).encode()


def _error(code, message):
    return _reply({"error_code": code, "message": message}, int(str(code)[:3]))


class SchemaRegistry(HttpMock):
    """It wants a password, and has the requests that `outages` counts fail."""

    def __init__(self):
        self.schemas, self.subjects, self.outages = [], {}, 0
        super().__init__()
        self.url = f"http://{_USER}:{urllib.parse.quote(PASSWORD)}@{self.address}/registry"

    def add(self, subject, schema, **more):
        """Returns the id of the subject's next version."""
        entry = {"schema": json.dumps(schema), **more}
        if entry not in self.schemas:
            self.schemas.append(entry)
        self.subjects.setdefault(subject, []).append(entry)
        return self.schemas.index(entry) + 1

    def encode(self, number, record):
        schema = json.loads(self.schemas[number - 1]["schema"])
        named = {}
        for reference in self.schemas[number - 1].get("references", []):
            referred = self.subjects[reference["subject"]][reference["version"] - 1]
            fastavro.parse_schema(json.loads(referred["schema"]), named)
        body = io.BytesIO()
        fastavro.schemaless_writer(body, fastavro.parse_schema(schema, named), record)
        return b"\0" + number.to_bytes(4, "big") + body.getvalue()

    def decode(self, value):
        assert value[0] == 0
        schema = json.loads(self.schemas[int.from_bytes(value[1:5], "big") - 1]["schema"])
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)

    def answer(self, method, target, headers, body):
        credentials = base64.b64encode(f"{_USER}:{PASSWORD}".encode()).decode()
        if headers["Authorization"] != f"Basic {credentials}":
            return _error(40101, "Unauthorized")
        if self.outages:
            self.outages -= 1
            return _error(50003, "Error while forwarding the request to the leader")
        match method, [urllib.parse.unquote(part) for part in target.split("/")[1:]]:
            case "GET", ["registry", "schemas", "ids", number]:
                is_known = 0 < int(number) <= len(self.schemas)
                return _reply(self.schemas[int(number) - 1]) if is_known else _error(40403, "None")
            case "GET", ["registry", "subjects", subject, "versions", version]:
                if subject not in self.subjects:
                    return _error(40401, "Subject not found")
                return _reply(
                    self.subjects[subject][-1 if version == "latest" else int(version) - 1]
                )
            case "POST", ["registry", "subjects", subject, "versions"]:
                return self._register(subject, json.loads(json.loads(body)["schema"]))
        return _error(404, "HTTP 404 Not Found")

    def _register(self, subject, schema):
        """Of the rules for compatibility, it has only that names agree."""
        fastavro.parse_schema(schema)
        names = {json.loads(it["schema"])["name"] for it in self.subjects.get(subject, [])}
        if names - {schema["name"]}:
            return _error(409, "Schema being registered is incompatible with an earlier schema")
        return _reply({"id": self.add(subject, schema)})
