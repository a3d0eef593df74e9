"""One user who does everything that is costly, all at once, until ended. Run as a process of its own."""

import asyncio
import base64
import json
import os
import signal
import sys
from collections import Counter
from contextlib import suppress

import uvloop

PORT, KEY = int(sys.argv[1]), sys.argv[2]
MB = 10**6
answers = Counter()


async def send(method, path, body=b"", *, key=KEY, length=None):
    """Returns the status and the body. With a `length` that the body falls short of, it stalls."""
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    head = (
        f"{method} /v1{path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
        f"authorization: Bearer {key}\r\nx-agent-user-id: noisy\r\n"
        f"content-length: {length or len(body)}\r\n\r\n"
    )
    try:
        writer.writelines([head.encode(), body])
        status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
        [size] = (int(line[15:]) for line in lines if line.lower().startswith("content-length:"))
        reply = await reader.readexactly(size)
        if length:
            await reader.read()
        return int(status.split()[1]), reply
    finally:
        writer.transport.abort()


def encoded(**fields):
    return json.dumps(fields).encode()


def file_of(size):
    data = f"data:application/pdf;base64,{base64.b64encode(os.urandom(size * 3 // 4)).decode()}"
    return [{"role": "user", "content": [{"type": "input_file", "filename": "a.pdf", "file_data": data}]}]


async def created(path, **fields):
    status, reply = await send("POST", path, encoded(**fields))
    assert status == 200, reply
    return json.loads(reply)["id"]


async def repeat(name, *request, **options):
    """It ignores Retry-After."""
    while True:
        status = "cut off"
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            status, _ = await send(*request, **options)
        answers[f"{name}: {status}"] += 1
        await asyncio.sleep(0.01)


async def main():
    with_file = await created("/conversations", items=file_of(2 * MB))
    large = await created("/responses", model="scripted", input=file_of(20 * MB))
    long = await created("/conversations")
    for _ in range(50):
        await created(
            "/responses",
            model="scripted",
            conversation=long,
            input=[{"role": "user", "content": "hi"}] * 1000,
        )
    bomb = b'{"input":"hi","x":[' + b"[]," * (16 * 2**20 // 3) + b"[]]}"
    turn = {"model": "scripted", "input": "hi"}
    work = [
        repeat("turn with a 2 MB file", "POST", "/responses", encoded(**turn, conversation=with_file)),
        repeat("16 MiB of values", "POST", "/responses", bomb),
        repeat("background turn", "POST", "/responses", encoded(**turn, background=True)),
        repeat("list of conversations", "GET", "/conversations"),
        repeat("page of 50,000 items", "GET", f"/conversations/{long}/items?limit=100"),
    ]
    on_large = encoded(**turn, previous_response_id=large)
    work += [repeat("turn on 20 MB", "POST", "/responses", on_large) for _ in range(40)]
    most = b" " * (30 * MB - 1)
    work += [repeat("stalled upload", "POST", "/responses", most, key="no", length=30 * MB) for _ in range(6)]
    tasks, stopped = [asyncio.create_task(one) for one in work], asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    print("ready", flush=True)
    await stopped.wait()
    for task in tasks:
        if task.done():
            task.result()
    print(json.dumps(answers), flush=True)


uvloop.run(main())
