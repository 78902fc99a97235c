"""The folder of an export, and the hashes that tie its files to each other and to a run."""

import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from rung.core import files
from rung.core.errors import RungError
from rung.core.records import as_json
from rung.data.outputs import check_replaceable, sha256_of
from rung.exporting.record import FORMAT, Description
from rung.run.folder import Newer, Stored, read_record

IN_A_RUN, DESCRIPTION, README = "export", "export.json", "README.md"


def encode_file(name: str, content: Any) -> bytes:
    """The bytes of the file ``name``: text, an array for ``.npy``, or else JSON."""
    if isinstance(content, str):
        return content.encode()
    if name.endswith(".npy"):
        np.save(stream := io.BytesIO(), content, allow_pickle=False)
        return stream.getvalue()
    return as_json(content)


def hashes(contents: Mapping[str, bytes]) -> dict[str, str]:
    """The SHA-256 of each file, by its name."""
    return {name: sha256(content).hexdigest() for name, content in contents.items()}


def check_place(path: Path) -> None:
    """Refuse a folder that holds anything of the user's other than an earlier export."""
    try:
        taken = (
            path.exists() and files.visible_entries(path) and not files.drafts(path / DESCRIPTION)
        )
    except OSError as error:
        raise RungError(f"Cannot write to {path}: {error.strerror}. Name a folder.") from error
    if taken and not _earlier_files(path):
        raise RungError(
            f"{path} holds other files. Give --out a new or empty folder, or add --overwrite."
        )


def check_unedited(path: Path, names: Iterable[str]) -> None:
    """Refuse if writing ``names`` would replace or remove a file that no export left as it is."""
    if not files.drafts(path / DESCRIPTION):  # Those of a killed export are not listed yet.
        earlier = _earlier_files(path)
        paths = (file for file in path.glob("*") if file.name in {*names, *earlier})
        check_replaceable(paths, lambda old: earlier.get(old.name) == sha256_of(old), "an export")


def write(path: Path, description: Description, contents: Mapping[str, bytes]) -> None:
    """Write an export's files, in place of an earlier export's.

    The description comes last. Of an earlier export, only the files that it lists go.
    """
    stale = _earlier_files(path).keys() - contents.keys()
    files.write_together(path, {DESCRIPTION: as_json(description), **contents})
    for file in path.iterdir():
        if file.name in stale:
            with suppress(OSError):
                file.unlink()


def _earlier_files(path: Path) -> dict[str, str]:
    """The SHA-256 of each, by its name."""
    try:
        listed = read_record(path / DESCRIPTION, Description, FORMAT).files
    except RungError:
        return {}
    return {name: digest for name, digest in listed.items() if name != DESCRIPTION}


def read(path: Path, stored: Stored, names: Iterable[str]) -> list[bytes]:
    """These files of an export, if they are whole and come from this very run."""
    try:
        description = read_record(path / DESCRIPTION, Description, FORMAT)
        contents = {name: (path / name).read_bytes() for name in names}
    except Newer:
        raise
    except (RungError, OSError) as error:
        raise RungError(f"{path} is damaged or incomplete.") from error
    if description.fingerprint != stored.digest:
        raise RungError(f"{path} was made from another model than the run now holds.")
    for name, digest in hashes(contents).items():
        if description.files.get(name) != digest:
            raise RungError(f"{path / name} has changed since it was exported.")
    return list(contents.values())
