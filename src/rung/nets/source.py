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

from rung.errors import RungError
from rung.progress import say

WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Source:
    """``way_on`` says what to do with a FOLDER that was fetched by hand."""

    name: str
    way_on: str = "use --set pretrained=FOLDER, or choose a --model that trains from scratch"

    def find(self, filename: str) -> Path | None:
        """One of the model's files, or None if it has no such file."""
        local = Path(self.name).expanduser()
        if local.is_file():
            path = local if filename == WEIGHTS else local.with_name(filename)
        elif local.is_dir():
            path = local / filename
        elif (
            self.name.count("/") == 1
            and self.name[0].isalnum()
            and not local.match("*.safetensors")
        ):
            return self._download(filename)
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

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, filename)
            if cached is not None:  # the cache also remembers which files do not exist
                return Path(cached) if isinstance(cached, str) else None
            say(f"Downloading {filename} of {self.name}")
            return Path(hf_hub_download(self.name, filename))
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
                f"`hf download {self.name} --local-dir FOLDER` and {self.way_on}."
            ) from error
