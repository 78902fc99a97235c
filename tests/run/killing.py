"""What a kill would leave of a folder, without the cost of a process."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def copied_before(call, name, folder, copy):
    """Copy `folder` when `os.replace` or `os.open` is first about to make the file `name`."""
    real = getattr(os, call)

    def watching(*args, **keywords):
        if Path(args[call == "replace"]).name == name and not Path(copy).exists():
            shutil.copytree(folder, copy)
        return real(*args, **keywords)

    with patch.object(os, call, watching):
        yield
    assert Path(copy).exists()
