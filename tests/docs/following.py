"""Following a page as a reader does: its `python` and `console` blocks, in order, in one folder.

A `text` block after a `python` block is what that prints. Where a page shows `...`, it leaves out
paragraphs of the output. This runs pages at full size, and writes their real output into them:

    python -m tests.docs.following README.md docs/tutorial.md 'docs/examples.md#depth-against-width'
"""

import io
import os
import shutil
import sys
import zipfile
from contextlib import ExitStack, chdir, redirect_stdout
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import rung
from rung.cli import main
from tests.docs import pages
from tests.serving.calling import Client

GAP = "..."
ADDRESS = "localhost:8000"
PUBLIC_DATA = {
    "README.md": ("tables/winequality-white.csv", "tables/winequality-red.csv"),
    "examples.md#transfer-from-few-photos": ("vision/flower-photos.zip",),
}


class Reader(ExitStack):
    """`smaller` holds settings that are added to every training, to shorten it.

    With the anchor of a `section`, it follows that alone. A server takes a free port and stays up
    until the page ends, and `curl` calls only that.
    """

    def __init__(self, page, smaller=None, section=""):
        super().__init__()
        self.page, self.smaller, self.section = page, smaller or {}, section
        self.names, self.printed, self.client = {"__name__": "__main__"}, [], None

    @property
    def public_data(self):
        followed = f"{self.page.name}#{self.section}"
        return [
            name
            for place, names in PUBLIC_DATA.items()
            if place.startswith(followed) or place == self.page.name
            for name in names
        ]

    def follow(self):
        """Gives each block that holds output, with the text that it should have."""
        fetch(self.public_data)
        train, serve = rung.train, rung.serve

        def shorter(*given, **named):
            return train(*given, **self.smaller | named)

        def in_the_background(*runs, **named):
            server = self.enter_context(serve(*runs, **named | {"port": 0, "wait": False}))
            self.client = self.enter_context(Client(server.url))

        self.enter_context(patch.multiple(rung, train=shorter, serve=in_the_background))
        fresh = []
        for block, following in pairwise([*pages.blocks(self.page, self.section), None]):
            if block.language == "console":
                said = [
                    f"{pages.PROMPT}{command}\n{excerpt(self.typed(command), shown)}"
                    for command, shown in pages.exchanges(block)
                ]
                fresh.append((block, "".join(said)))
            elif block.language == "python":
                code = compile("\n" * block.start + block.text, str(self.page), "exec")
                printed = self.captured(exec, code, self.names)
                if following and following.language == "text":
                    fresh.append((following, excerpt(printed, following.text)))
        return fresh

    def captured(self, action, *arguments):
        with redirect_stdout(io.StringIO()) as out:
            action(*arguments)
        self.printed.append(out.getvalue())
        return out.getvalue()

    def typed(self, command):
        program, *rest = pages.words(command)
        return self.captured({"rung": call, "curl": self.curl, "head": head}[program], *rest)

    def curl(self, url, flag=None, body=None):
        assert url.startswith(f"{ADDRESS}/") and flag in (None, "-d")
        content = Path(body[1:]).read_bytes() if body and body.startswith("@") else body
        route = url.removeprefix(ADDRESS)
        response = self.client.request("POST" if flag else "GET", route, content=content)
        assert response.status_code == 200, response.text
        print(response.text)


def call(*words):
    with patch.object(sys, "argv", ["rung", *words]):
        try:
            main()
        except SystemExit as ended:
            assert not ended.code, f"rung {' '.join(words)} ended with {ended.code}"


def head(count, path):
    print(*Path(path).read_text(encoding="utf-8").splitlines()[: -int(count)], sep="\n")


def fetch(names):
    for name in names:
        path = Path(os.environ["RUNG_DATA"]) / name
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                archive.extractall()
        else:
            shutil.copy(path, path.name)


def paragraphs(text):
    lines = groupby(text.splitlines(), lambda line: line.strip() not in ("", GAP))
    return ["\n".join(some) for filled, some in lines if filled]


def excerpt(printed, shown):
    """Of `printed`: nothing, all, or the paragraphs whose first word begins one of `shown`."""
    if GAP not in map(str.strip, shown.splitlines()):
        return printed.strip("\n") + "\n" if shown.strip() else ""
    wanted = {one.split()[0] for one in paragraphs(shown)}
    runs = groupby(paragraphs(printed), lambda one: one.split()[0] in wanted)
    return "".join("\n\n".join(some) + "\n" if kept else f"  {GAP}\n" for kept, some in runs)


def refresh(page, section):
    with TemporaryDirectory() as folder, chdir(folder), Reader(page, None, section) as reader:
        fresh = reader.follow()
    lines = page.read_text(encoding="utf-8").splitlines(keepends=True)
    for block, text in reversed(fresh):
        lines[block.start : block.start + block.text.count("\n")] = [text]
    page.write_text("".join(lines), encoding="utf-8")
    pages.tokens.cache_clear()
    print(*reader.printed, sep="\n")


if __name__ == "__main__":
    if "RUNG_DATA" in os.environ:
        os.environ["RUNG_DATA"] = str(Path(os.environ["RUNG_DATA"]).resolve())
    for name, _, section in (place.partition("#") for place in sys.argv[1:]):
        refresh(Path(name).resolve(), section)
