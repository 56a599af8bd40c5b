"""A mock of the XML API of Google Cloud Storage, as far as Sponge uses it."""

import urllib.parse
import uuid
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from kit.http_mock import HttpMock

_VERSION = {
    "ETag": '"1"',
    "x-goog-generation": "1",
    "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT",
}
# Listings come in small pages, so that every test needs several.
_PAGE = 3


def _xml(tag, text):
    return 200, _VERSION, f"<{tag}>{text}</{tag}>".encode()


class CloudStorage(HttpMock):
    """The bucket `sponge`."""

    root = "gs://sponge"

    def __init__(self):
        self._objects, self._uploads = {}, {}
        super().__init__()
        self.env = {"GOOGLE_BASE_URL": f"http://{self.address}", "GOOGLE_BEARER_TOKEN": "testing"}

    def names(self):
        """Also those of uploads that were left unfinished."""
        return sorted([*self._objects, *self._uploads])

    def answer(self, method, target, headers, body):
        url = urllib.parse.urlsplit(target)
        bucket, _, key = urllib.parse.unquote(url.path)[1:].partition("/")
        query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        if headers["Authorization"] != "Bearer testing":
            return 401, {}, b""
        if bucket != "sponge":
            return 404, {}, b"<Error><Code>NoSuchBucket</Code></Error>"
        if not key:
            return self._list(query)
        if "uploads" in query or "uploadId" in query:
            return self._upload(method, key, query, body)
        if method == "PUT":
            return self._put(key, headers, body)
        if key not in self._objects:
            return 404, {}, b""
        if method == "DELETE":
            del self._objects[key]
            return 204, {}, b""
        content = self._objects[key]
        if "Range" not in headers:
            return 200, _VERSION, content
        first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
        extent = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        return 206, {**_VERSION, **extent}, content[first : last + 1]

    def _put(self, key, headers, body):
        if headers["x-goog-if-generation-match"] == "0" and key in self._objects:
            return 412, {}, b""
        if source := headers["x-goog-copy-source"]:
            body = self._objects.get(urllib.parse.unquote(source).partition("/")[2])
        if body is None:
            return 404, {}, b""
        self._objects[key] = body
        return 200, _VERSION, b""

    def _upload(self, method, key, query, body):
        if "uploads" in query:
            self._uploads[upload := uuid.uuid4().hex] = {}
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        if method == "PUT":
            self._uploads[query["uploadId"]][query["partNumber"]] = body
            return 200, _VERSION, b""
        parts = self._uploads.pop(query["uploadId"])
        if method == "DELETE":
            return 204, {}, b""
        numbers = ElementTree.fromstring(body).iterfind("Part/PartNumber")
        self._objects[key] = b"".join(parts[number.text] for number in numbers)
        return _xml("CompleteMultipartUploadResult", "<ETag>1</ETag>")

    def _list(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token", "")
        keys = [key for key in sorted(self._objects) if key.startswith(prefix) and key > after]
        if "delimiter" in query:
            keys = [key for key in keys if "/" not in key.removeprefix(prefix)]
        text = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self._objects[key])}</Size>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[:_PAGE]
        )
        if len(keys) > _PAGE:
            text += f"<NextContinuationToken>{escape(keys[_PAGE - 1])}</NextContinuationToken>"
        return _xml("ListBucketResult", text)
