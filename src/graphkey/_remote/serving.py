"""The courier's own process: answers each line of JSON with a line of JSON."""

import json
import os
import queue
import sys
import threading


def serve(idle_seconds: float) -> None:
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    from graphkey._remote.client import Client
    from graphkey._remote.errors import ClientError

    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            lines.put(line)
        os._exit(0)  # the program has ended, and a later start finishes any upload

    threading.Thread(target=listen, daemon=True).start()
    try:
        client = Client(*json.loads(lines.get(timeout=idle_seconds)))
        while request := json.loads(lines.get(timeout=idle_seconds)):
            try:
                answer = {"result": client.call(*request)}
            except ClientError as error:
                answer = {"error": [error.kind, str(error)]}
            sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)
