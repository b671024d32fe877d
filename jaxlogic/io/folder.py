"""The model folder: a JSON manifest, Orbax weights and the training rows. See README.md here."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogic.errors import InputError, listing
from jaxlogic.files.atomic import read_folder, replacing_folder
from jaxlogic.io.manifest import Saved, check_format, describe, find_code, provenance_of, rebuild
from jaxlogic.io.migrate import with_source
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Provenance
from jaxlogic.training.progress import METRICS, is_run_log
from jaxlogic.training.saved_arrays import read_arrays, write_arrays

MANIFEST = "manifest.json"
# Metadata files that macOS, Windows and file servers add to folders. They are ignored.
_SYSTEM_FILES = re.compile(
    r"(^|/)(\._[^/]*|\.DS_Store|(eh)?Thumbs\.db|desktop\.ini|Icon\r|\.directory)$|(^|/)(__MACOSX|@eaDir)/"
    r"|[:\uf03a](Zone\.Identifier|com\.[\w.]+|encryptable)(:\$DATA)?$",
    re.IGNORECASE,
)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(contents: dict[str, object]) -> str:
    """The SHA-256 checksum of the manifest's contents."""
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _files(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if not path.is_dir() or path.is_symlink())
    named = {path.relative_to(folder).as_posix(): path for path in found}
    return {name: path for name, path in named.items() if not _SYSTEM_FILES.search(name)}


def check_destination(folder: Path) -> None:
    """Raises unless a model may be saved here: nothing but an earlier model is ever replaced."""
    blocker = next((path for path in (folder, *folder.parents) if path.exists()), folder)
    if not blocker.is_dir():
        raise InputError(f"{blocker} is a file, and a model is a folder. Choose another path.")
    read_folder(folder, _check_replaceable)


def _check_replaceable(folder: Path) -> None:
    present = set(_files(folder)) if folder.exists() else set()
    if METRICS in present and is_run_log(folder / METRICS):
        present.remove(METRICS)
    try:
        saved = json.loads((folder / MANIFEST).read_bytes())
        present -= {MANIFEST, *saved["files"]} if saved["library"] == "jaxlogic" else set()
    except (OSError, ValueError, KeyError, TypeError):
        pass  # Then no file there is known to belong to a model.
    if present:
        raise InputError(
            f"{folder} holds files that are not part of a jaxlogic model: "
            f"{listing(sorted(present), 3)}. Saving replaces the whole folder, so move them out or "
            "choose another path."
        )


def _move_source(manifest: dict[str, Any], move: Callable[[str], str]) -> None:
    """Changes the path of the folder in which a command found the model's data."""
    if isinstance(source := manifest.get("source"), dict) and source.get("folder"):
        with contextlib.suppress(
            ValueError
        ):  # On Windows, no relative path leads to another drive.
            source["folder"] = move(source["folder"])


def write(folder: Path, fitted: Fitted, with_rows: bool, metrics: Path | None = None) -> None:
    """Writes a model beside `folder`, and moves it there once it is whole, with a copy of its `metrics`."""
    check_destination(folder)
    manifest, weights, rows = describe(fitted, with_rows)
    # A folder tells nothing of the machine that wrote it, and may move together with its data.
    _move_source(manifest, lambda path: os.path.relpath(path, folder.resolve()))
    with replacing_folder(folder) as draft:
        if "design" in manifest:  # It holds the training rows.
            draft.chmod(0o700)
        write_arrays(draft / "weights", weights)
        (draft / "rows").mkdir()
        for name, array in rows.items():
            np.save(draft / "rows" / f"{name}.npy", array, allow_pickle=False)
        contents = {
            **manifest,
            "files": {
                name: {"bytes": path.stat().st_size, "sha256": _digest(path)}
                for name, path in _files(draft).items()
            },
        }
        contents = json.loads(json.dumps(contents))
        sealed = contents | {"sha256": _seal(contents)}
        (draft / MANIFEST).write_text(json.dumps(sealed, indent=1), encoding="utf-8")
        if metrics:  # It is no part of the model, and so has no checksum.
            shutil.copyfile(metrics, draft / METRICS)


def _damaged(path: Path, what: str) -> InputError:
    return InputError(f"{path} {what}. Copy the model folder again, or train it anew.")


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(
            f"{folder} is not a saved model: it has no {MANIFEST}. Name the folder that `save` or "
            "`jaxlogic train --out` wrote."
        )
    try:
        contents = json.loads(path.read_bytes())
        library, _ = contents["library"], int(contents["format"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(path, "is cut short, or is not a jaxlogic manifest") from None
    if library == "jaxlogic":
        check_format(contents, path)
    if contents.pop("sha256", None) != _seal(contents):
        raise _damaged(path, "has been altered")
    _move_source(contents, lambda path: os.path.normpath(folder.resolve() / path))
    return contents


def read_provenance(folder: Path) -> Provenance | None:
    """Where a saved model's rows came from, without their positions. None if that cannot be told."""
    try:
        manifest = with_source(read_folder(folder, _read_manifest))
    except InputError:
        return None
    return provenance_of(manifest, {"source_rows": np.zeros(0, int)})


def _verified_files(folder: Path, listed: dict[str, dict[str, int | str]]) -> dict[str, Path]:
    # Only files found inside the folder are opened, so a name in the manifest can lead nowhere else.
    present = _files(folder)
    for name, facts in listed.items():
        if name not in present or not present[name].is_file():
            raise _damaged(folder, f"lacks the file {name!r}")
        if present[name].stat().st_size != facts["bytes"]:
            raise _damaged(present[name], "is cut short or has been altered")
    for name, path in present.items():
        if name.startswith(("weights/", "rows/")) or name in ("weights", "rows", *listed):
            if path.is_symlink() or name not in listed:
                raise _damaged(path, "is a link, or is not part of the model")
            if _digest(path) != listed[name]["sha256"]:
                raise _damaged(path, "has been altered")
    return present


def read(folder: Path, code: Iterable[object]) -> Fitted:
    """Verifies every file of a model folder and loads the model. Safe during a concurrent save."""

    def read_version(folder: Path) -> tuple[Saved, list[object]]:
        contents = _read_manifest(folder)
        # Check for the user's code first, so that its absence is reported before the slow
        # checksums.
        user_code = find_code(contents["code"], given).items()
        files = _verified_files(folder, contents["files"])
        arrays = (path for name, path in files.items() if name.startswith("rows/"))
        rows = {path.stem: np.load(path, allow_pickle=False) for path in arrays}
        return Saved(contents, read_arrays(folder / "weights"), rows), user_code

    given = list(code) if isinstance(code, Iterator) else code
    try:
        saved, user_code = read_folder(folder, read_version)
        return rebuild(saved, user_code)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, FileNotFoundError) as error:
        raise _damaged(
            folder / MANIFEST, f"does not describe the files beside it ({error!r})"
        ) from None
