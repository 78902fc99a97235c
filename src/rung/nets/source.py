"""Where published weights come from: a folder, a file, or a repository on the Hugging Face Hub.

Only JSON and safetensors are read, and neither can carry code.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from rung.core.errors import RungError
from rung.core.progress import say

WEIGHTS = "model.safetensors"
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
"""The commits of the models that rung chooses by itself, or knows by a short name."""


def split_revision(name: str) -> tuple[str, str | None]:
    """The parts of ``name@revision``. A file or a folder may have an @ in its own name."""
    model, _, revision = name.partition("@")
    return (model, revision) if revision and not Path(name).expanduser().exists() else (name, None)


@dataclass
class Source:
    """A pretrained model's files, on disk or on the Hub.

    A name on the Hub may end in ``@revision``: a commit, a tag or a branch.

    ``way_on`` says what to do with a FOLDER that was fetched by hand. Without ``download``, the
    Hub's files come from the local cache alone. ``commit`` is set by the first file that is found
    there, so that all others are of the same commit.
    """

    name: str
    way_on: str = "use --set pretrained=FOLDER, or choose a --model that trains from scratch"
    download: bool = True
    commit: str | None = None

    def find(self, filename: str) -> Path | None:
        """One of the model's files, or None if it has no such file."""
        path: Path | None
        local, repository = Path(self.name).expanduser(), split_revision(self.name)[0]
        if local.is_file():
            path = local if filename == WEIGHTS else local.with_name(filename)
        elif local.is_dir():
            path = local / filename
        elif (
            repository.count("/") == 1
            and self.name[0].isalnum()
            and not local.match("*.safetensors")
        ):
            if (path := self._from_hub(filename)) is not None:
                self.commit = path.parent.name  # The cache has a folder for each commit.
            return path
        else:
            raise RungError(
                f"There is no file or folder {self.name}. Pretrained weights are a folder, a "
                ".safetensors file or a Hub name such as timm/resnet18.a1_in1k."
            )
        return path if path.is_file() else None

    def json(self, filename: str) -> dict[str, Any]:
        """The object in one of the model's JSON files; empty if it has no such file."""
        if (path := self.find(filename)) is None:
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise RungError(f"Cannot read {path} as JSON: {error}.") from error
        if not isinstance(content, dict):
            raise RungError(f"{path} should hold a JSON object, and does not.")
        return content

    def weights(self) -> dict[str, Tensor]:
        """Read the model's tensors, from one safetensors file or from its shards."""
        paths = [self.find(WEIGHTS)]
        if paths == [None]:
            shards = self.json(f"{WEIGHTS}.index.json").get("weight_map", {}).values()
            paths = [self.find(Path(shard).name) for shard in sorted(set(shards))] or paths
        weights: dict[str, Tensor] = {}
        for path in paths:
            if path is None:
                raise RungError(
                    f"{self.name} has no {WEIGHTS}, or lacks a part of it. rung reads weights "
                    "only as safetensors, since other formats can run code."
                )
            try:
                weights |= load_file(path)
            except (OSError, SafetensorError) as error:
                raise RungError(
                    f"Cannot read {path} as safetensors, the only format of weights that rung "
                    f"loads: {error}."
                ) from error
        return weights

    def _from_hub(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        repository, asked = split_revision(self.name)
        revision = self.commit or asked or PINNED.get(repository)
        command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
        try:
            cached = try_to_load_from_cache(repository, filename, revision=revision)
            if cached is not None:  # the cache also remembers which files do not exist
                return Path(cached) if isinstance(cached, str) else None
            if self.download:
                say(f"Downloading {filename} of {self.name}")
                return Path(hf_hub_download(repository, filename, revision=revision))
        except errors.RevisionNotFoundError as error:
            raise RungError(
                f"{repository} has no commit, tag or branch {revision!r} on the Hugging Face Hub."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise RungError(
                f"{self.name} is neither a folder here nor a model on the Hugging Face Hub that "
                "you may read. Check the spelling; a gated model needs `hf auth login`."
            ) from error
        # A broken connection raises the errors of whichever HTTP client the Hub library uses.
        except Exception as error:
            absent = isinstance(error, errors.EntryNotFoundError)
            if absent and not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            raise RungError(
                f"Cannot download {filename} of {self.name} from the Hugging Face Hub, and it is "
                f"not in the local cache ({type(error).__name__}). Fetch the model elsewhere with "
                f"`{command} --local-dir FOLDER` and {self.way_on}."
            ) from error
        raise RungError(
            f"This needs {filename} of {self.name}, which is neither in the run nor in the local "
            f"cache, and rung downloads nothing for a stored run. Fetch it with `{command}`."
        )
