"""Many clients on loopback, each with one connection and one request at a time.

It speaks just enough HTTP to cost far less than the server that it measures.
"""

import asyncio
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from typing import Any

CLIENTS = 32
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Running:
    pid: int
    port: int


@contextmanager
def started(*arguments: object) -> Iterator[Running]:
    """A Python process that prints its address to standard error once it listens."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        relay = None
        try:
            for line in process.stderr:
                if found := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                raise SystemExit(f"{' '.join(command)} did not start.")
            (relay := Thread(target=sys.stderr.writelines, args=(process.stderr,))).start()
            yield Running(process.pid, int(found[1]))
        finally:
            process.terminate()
            if relay:
                relay.join()


def request(body: bytes) -> bytes:
    head = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


def drive(
    port: int, requests: Iterator[tuple[Any, bytes]], heard: Callable[[Any, int, bytes], None]
) -> None:
    """Send every request. ``heard`` gets its tag, and the status and body of its answer."""

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for tag, content in requests:
            writer.write(content)
            head = await reader.readuntil(b"\r\n\r\n")
            heard(tag, int(head[9:12]), await reader.readexactly(int(_LENGTH.search(head)[1])))
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(everyone())
