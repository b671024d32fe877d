"""TensorFlow Datasets as a source of tables, read without TensorFlow."""

import contextlib
import importlib
import importlib.util
import itertools
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import pandas as pd

from jaxlogic.config.settings import FileSettings
from jaxlogic.data.table import BATCH_ROWS
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files.reading import TableSource

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder
    from tensorflow_datasets.features import FeaturesDict

PREFIX = "tfds:"


@contextlib.contextmanager
def _without_tensorflow() -> Iterator[None]:
    """Makes TFDS copy and unpack files with the standard library, in place of TensorFlow.

    These file operations are the only reason that it would import TensorFlow here.
    """
    from tensorflow_datasets.core.download import downloader, extractor

    stand_in = SimpleNamespace(
        io=SimpleNamespace(gfile=SimpleNamespace(GFile=open, copy=shutil.copyfile)),
        compat=SimpleNamespace(as_text=os.fsdecode),
        errors=SimpleNamespace(UnimplementedError=FileNotFoundError),  # What a web address gives.
    )
    with (
        mock.patch.object(downloader, "tf", stand_in),
        mock.patch.object(extractor, "tf", stand_in),
    ):
        yield


@contextlib.contextmanager
def _without_the_cloud() -> Iterator[None]:
    """Keeps TFDS from look-ups in Google's cloud, both for prepared copies and for community datasets."""
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    with (
        mock.patch.object(gcs_utils, "_is_gcs_disabled", True),
        visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]),
    ):
        yield


def _builder(name: str) -> "DatasetBuilder":
    import tensorflow_datasets as tfds

    # TFDS stops registering its older builders, such as Yelp's, at the first that lacks a package.
    importlib.import_module("tensorflow_datasets.text")
    if (
        "/" not in name.partition(":")[0]
        and not name.partition(":")[2][:1].isdigit()
        and ":" in name
    ):
        raise InputError(
            f"{name!r} is a community dataset. Prepare it first, and use its own name."
        )
    folder = os.environ.get("TFDS_DATA_DIR")  # TFDS itself reads it only when first imported.
    try:
        builder = tfds.builder(name, data_dir=folder)
        if not builder.is_prepared():
            builder = tfds.builder(name, data_dir=folder, file_format="array_record")
            with contextlib.redirect_stdout(sys.stderr), _without_tensorflow():
                builder.download_and_prepare()
    except Exception as error:  # TFDS and its builders raise errors of many kinds.
        raise InputError(
            f"TFDS could not provide {name!r} ({str(error).strip().splitlines()[0]}). Check the "
            "name, the connection and TFDS_DATA_DIR. A dataset that needs TensorFlow needs it once: "
            f"`tfds build {name} --file_format=array_record`."
        ) from None
    return builder


def _columns(
    example: dict[str, Any], features: "FeaturesDict", prefix: str = ""
) -> dict[str, object]:
    cells: dict[str, object] = {}
    for name, value in example.items():
        feature = features[name]
        if isinstance(value, dict):
            cells |= _columns(value, feature, f"{prefix}{name}/")
        elif isinstance(value, bytes):
            cells[prefix + name] = value.decode("utf-8", "replace")
        elif np.ndim(value) == 0 and hasattr(feature, "int2str"):
            cells[prefix + name] = feature.int2str(value) if value >= 0 else None
        else:
            cells[prefix + name] = value
    return cells


class TfdsSource(TableSource):
    """`tfds:NAME` or `tfds:NAME@SPLIT`, by default the split `train`, with class labels as their names."""

    def __init__(
        self, source: str, options: FileSettings | None = None, notes: list[str] | None = None
    ) -> None:
        super().__init__(source, options, notes)
        name, _, split = source.removeprefix(PREFIX).partition("@")
        if importlib.util.find_spec("array_record") is None:
            raise InputError(
                "TensorFlow Datasets are read through the package array_record, which TFDS installs only on "
                "Linux. Install it, or save the dataset as a Parquet file and name that."
            )
        with _without_the_cloud():
            builder, split = _builder(name), split or "train"
        info = builder.info
        if split.partition("[")[0] not in info.splits:
            raise unknown_name(f"split of {name}", split, list(info.splits))
        try:
            self._examples = builder.as_data_source(split=split)
        except (NotImplementedError, ImportError) as error:
            raise InputError(
                f"{name!r} is stored as {listing([str(info.file_format)])}, which cannot be read here "
                f"({error}). Prepare it again with `tfds build {name} --file_format=array_record`."
            ) from None
        self._features, keys = info.features, info.supervised_keys
        self.target = keys[1] if keys and isinstance(keys[1], str) else None
        # Yelp's builder leaves the escapes of its CSV file in the texts.
        self._has_escapes = builder.name == "yelp_polarity_reviews"

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        examples = iter(self._examples)
        for start in range(0, max(len(self._examples), 1), BATCH_ROWS):
            cells = [
                _columns(example, self._features)
                for example in itertools.islice(examples, BATCH_ROWS)
            ]
            frame = pd.DataFrame(cells, pd.RangeIndex(start, start + len(cells)))
            if self._has_escapes:
                for escaped, plain in (("\\n", "\n"), ('\\""', '"'), ('""', '"')):
                    frame["text"] = frame["text"].str.replace(escaped, plain, regex=False)
            yield frame
