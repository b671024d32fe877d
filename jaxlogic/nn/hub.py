"""The files of a model on the Hugging Face hub, or in a local folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogic.errors import InputError


def fetch(name: str, file: str) -> Path | None:
    """The local path of a model's file, or None if the model has none. Offline, the cache is used."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = "is gated. Accept its terms on huggingface.co, and log in with `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = (
            "is no folder here, and no model on huggingface.co. Check the name; for a private "
            "model, run `hf auth login`"
        )
    except Exception as error:  # The hub's client raises errors of many kinds.
        # The cache also holds the hub's earlier word that a file is absent, as an object that is no path.
        if not isinstance(try_to_load_from_cache(name, file), str | None):
            return None
        cause = (
            f"is no folder here, and its {file} could not be fetched from huggingface.co "
            f"({type(error).__name__}). Check the connection, or download the model and pass its "
            "folder"
        )
    raise InputError(f"The backbone {name!r} {cause}.")


def read_json(name: str, file: str) -> Any:
    """The values in one of a model's files; None if it has no such file."""
    try:
        return (path := fetch(name, file)) and json.loads(path.read_bytes())
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(
            f"The {file} of {name!r} is damaged ({error}). Download it again."
        ) from None


def read_tensors(name: str) -> dict[str, np.ndarray]:
    """All of a model's weights, from one file or from its shards."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    files = {"model.safetensors": fetch(name, "model.safetensors")}
    if not any(files.values()) and (index := read_json(name, "model.safetensors.index.json")):
        files = {shard: fetch(name, shard) for shard in sorted(set(index["weight_map"].values()))}
    tensors: dict[str, np.ndarray] = {}
    for file, path in files.items():
        if path is None:
            raise InputError(
                f"The backbone {name!r} has no {file}. Download it whole; if it has only PyTorch's "
                "files, load it with transformers and call save_pretrained."
            )
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    return tensors
