"""Storing and fetching files."""

import http.client
import json
from contextlib import closing

from asgiref.sync import async_to_sync

from agenthost.runtime import file_store
from tests.support.client import ok


@async_to_sync
async def stored_file(owner, name, data, media_type="text/plain"):
    async with file_store.Writer(owner, len(data)) as writer:
        await writer.write(data)
        return await writer.finish(name=name, media_type=media_type, purpose="user_data", seconds=None)


def post_file(caller, data=b"secret words", name="a.txt", media_type="text/plain", **fields):
    """POST /files, and return the HTTP response whatever its status."""
    form = {"purpose": "user_data", **fields}
    return caller.http.post("/files", data=form, files={"file": (name, data, media_type)})


def upload(caller, *arguments, **options):
    return ok(post_file(caller, *arguments, **options))["id"]


def download(caller, file_id):
    return caller.http.get(f"/files/{file_id}/content")


def listed(caller):
    return [file["id"] for file in caller.get("/files")["data"]]


class SlowUpload:
    """An upload on a socket of its own, of which the test sends each piece."""

    HEAD = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a.bin"\r\n\r\n'
    TAIL = b'\r\n--b\r\ncontent-disposition: form-data; name="purpose"\r\n\r\nuser_data\r\n--b--\r\n'

    def __init__(self, caller, size=None):
        self.connection = http.client.HTTPConnection(caller.url.removeprefix("http://"), timeout=60)
        self.is_chunked = size is None
        length = {"content-length": len(self.HEAD) + (size or 0) + len(self.TAIL)}
        headers = {"transfer-encoding": "chunked"} if self.is_chunked else length
        headers |= {**caller.headers, "content-type": "multipart/form-data; boundary=b"}
        self.connection.request("POST", "/v1/files", headers=headers)
        self.send(self.HEAD)

    def send(self, data):
        self.connection.send(b"%x\r\n%b\r\n" % (len(data), data) if self.is_chunked else data)

    def finish(self):
        self.send(self.TAIL)
        self.send(b"")
        return self.answer()

    def answer(self):
        """The status, and the file's id or the error's code."""
        with closing(self.connection):
            reply = self.connection.getresponse()
            body = json.load(reply)
        return reply.status, body.get("id") or body["error"]["code"]
