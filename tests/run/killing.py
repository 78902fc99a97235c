"""What a kill would leave of a folder, without the cost of a process."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def copied_before(call, name, folder, copy):
    """Copy `folder` when `os.replace` or `os.symlink` is first about to make the file `name`."""
    real = getattr(os, call)

    def watching(source, target):
        if Path(target).name == name and not Path(copy).exists():
            shutil.copytree(folder, copy, symlinks=True)
        return real(source, target)

    with patch.object(os, call, watching):
        yield
    assert Path(copy).exists()
