"""Headless Chromium, driven over a pair of pipes by the DevTools protocol."""

import base64
import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

# Chrome comes first: on Ubuntu, AppArmor grants a sandbox to it and not to a loose Chromium.
_NAMES = ("google-chrome", "google-chrome-stable", "chromium", "chromium-browser")
_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
)
_PATIENCE = 120


def find():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def launched(profile):
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium listens on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", find(), *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self.process, self.unread, self.events, self.sent, self.session = process, b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Log", "Network"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.process.stdout], [], [], _PATIENCE)
            if not ready or not (more := os.read(self.process.stdout.fileno(), 1 << 20)):
                raise RuntimeError("Chromium does not answer.")
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        if "method" in (message := json.loads(message)):
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self._receive()).get("id") != self.sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, place):
        self.events.clear()
        self.call(
            "Page.navigate", url=place if isinstance(place, str) else place.resolve().as_uri()
        )
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def emulate(self, width, scheme="light", media="screen", scale=1):
        size = {"width": width, "height": 800, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF")["data"])
