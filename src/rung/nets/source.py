"""Where published weights come from: a folder, a file, or a repository on the Hugging Face Hub.

Only JSON and safetensors are read, and neither can carry code.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from rung.core.errors import RungError
from rung.core.progress import say

WEIGHTS = "model.safetensors"
_SHARDS = f"{WEIGHTS}.index.json"
PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    "google-t5/t5-small": "df1b051c49625cf57a3d0d8d3863ed4d13564fe4",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
}
"""The commits of the models that rung chooses by itself, or knows by a short name."""


class Unavailable(RungError):
    """A model's file is not in the local cache, and cannot be downloaded."""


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

    def find(self, filename: str, *, optional: bool = False) -> Path | None:
        """One of the model's files, or None if it has no such file.

        A cache need not record which files a model lacks. So without the Hub, an ``optional``
        file that is not in the cache counts as absent.
        """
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
            try:
                path = self._from_hub(filename)
            except Unavailable:
                if not optional:
                    raise
                return None
            if path is not None:  # The cache has a folder for each commit.
                self.commit = path.parents[filename.count("/")].name
            return path
        else:
            raise RungError(
                f"There is no file or folder {self.name}. Pretrained weights are a folder, a "
                ".safetensors file or a Hub name such as timm/resnet18.a1_in1k."
            )
        return path if path.is_file() else None

    def json(self, filename: str, *, optional: bool = False, holds: type = dict) -> Any:
        """The object, or the list, in one of the model's JSON files; empty if there is no file."""
        if (path := self.find(filename, optional=optional)) is None:
            return holds()
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise RungError(f"Cannot read {path} as JSON: {error}.") from error
        if not isinstance(content, holds):
            wanted = "object" if holds is dict else "list"
            raise RungError(f"{path} should hold a JSON {wanted}, and does not.")
        return content

    def weights(self, folder: str = "") -> dict[str, Tensor]:
        """Read the tensors of the model or of one ``folder/`` of it, whole or from shards."""
        try:
            paths = [self.find(folder + WEIGHTS)]
        except Unavailable:
            if self.find(folder + _SHARDS, optional=True) is None:
                raise
            paths = [None]
        if paths == [None]:
            shards = self.json(folder + _SHARDS).get("weight_map", {}).values()
            paths = [self.find(folder + Path(shard).name) for shard in sorted(set(shards))] or paths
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

    @cached_property
    def _connection_error(self) -> Exception | None:
        """What one request to the Hub ran into, if it got no answer.

        A download would try again for half a minute before it gave up.
        """
        from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(split_revision(self.name)[0], "config.json")
        try:
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except errors.HfHubHTTPError:
            return None
        except Exception as error:
            return error
        return None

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
                if self._connection_error:
                    raise self._connection_error
                say(f"Downloading {filename} of {self.name}")
                return Path(hf_hub_download(repository, filename, revision=revision))
        except errors.RevisionNotFoundError as error:
            raise RungError(
                f"{repository} has no commit, tag or branch {revision!r} on the Hugging Face Hub."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise Unavailable(
                f"{self.name} is neither a folder here nor a model on the Hugging Face Hub that "
                "you may read. Check the spelling; a gated model needs `hf auth login`."
            ) from error
        # A broken connection raises the errors of whichever HTTP client the Hub library uses.
        except Exception as error:
            absent = isinstance(error, errors.EntryNotFoundError)
            if absent and not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            raise Unavailable(
                f"Cannot download {filename} of {self.name} from the Hugging Face Hub, and it is "
                f"not in the local cache ({type(error).__name__}). Fetch the model elsewhere with "
                f"`{command} --local-dir FOLDER` and {self.way_on}."
            ) from error
        raise Unavailable(
            f"This needs {filename} of {self.name}, which is neither in the run nor in the local "
            f"cache, and rung downloads nothing for a stored run. Fetch it with `{command}`."
        )
