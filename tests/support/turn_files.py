"""What an end user does with the files of a turn."""

import base64

from asgiref.sync import async_to_sync

from agenthost.runtime import file_store
from sessions_app.models import StoredFile
from sessions_app.scopes import across_users
from tests.support.client import items, ok

PDF = b"%PDF-1.7 \xff\xfe the figures for May, which are secret"
PNG = b"\x89PNG\r\n\x1a\n a picture of a red bicycle"


def encoded(data):
    return base64.b64encode(data).decode()


def upload(caller, name="may.pdf", data=PDF):
    return ok(caller.http.post("/files", files={"file": (name, data)}, data={"purpose": "user_data"}))["id"]


def delete(caller, file_id):
    ok(caller.http.delete(f"/files/{file_id}"))


def with_files(text, file=None, image=None):
    """A user's message."""
    parts = [{"type": "input_text", "text": text}]
    parts += [{"type": "input_file", "file_id": file}] if file else []
    parts += [{"type": "input_image", "file_id": image}] if image else []
    return {"role": "user", "content": parts}


def citations(response):
    parts = (part for item in items(response, "message") for part in item["content"])
    return [one for part in parts for one in part["annotations"] if one["type"] == "file_citation"]


def content(caller, file_id):
    reply = caller.http.get(f"/files/{file_id}/content")
    assert reply.status_code == 200, reply.text
    return reply.content


def downloads(caller, response):
    """The name and content of each file that the response cites."""
    assert response["status"] == "completed", response["error"]
    return [(one["filename"], content(caller, one["file_id"])) for one in citations(response)]


def stored_url(file_id):
    """A stored file as a data URL."""
    with across_users():
        owner = StoredFile.objects.get(public_id=file_id).end_user.as_owner()
    info, data = async_to_sync(file_store.load)(owner, file_id, most=2**30)
    return f"data:{info.media_type};base64,{encoded(data)}"


def attached(call):
    """A tool's attachments, with each file as data in place of its id."""

    def as_data(file_id, **part):
        return part | {"image_url" if part["type"] == "input_image" else "file_data": stored_url(file_id)}

    return [as_data(**part) for part in call["attachments"]]


def cited_urls(response):
    return [stored_url(one["file_id"]) for one in citations(response)]
