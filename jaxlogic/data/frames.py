"""Whatever users pass as `X`, as a pandas DataFrame; and training rows that are read in batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from jaxlogic.data.inputs import InputRows, WithInputs, table_part
from jaxlogic.data.table import Name, plain
from jaxlogic.errors import InputError, listing

TEXT = "text"
_WHOLE_NUMBERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


class ConvertsToPandas(Protocol):
    """A table or a column of another library, such as Polars or Arrow."""

    def to_pandas(self) -> pd.DataFrame | pd.Series: ...


# What users may pass as `X`, and as `y`.
TableLike: TypeAlias = (
    pd.DataFrame
    | ConvertsToPandas
    | np.ndarray
    | Sequence[object]
    | Mapping[str, object]
    | WithInputs
)
ColumnLike: TypeAlias = pd.Series | ConvertsToPandas | np.ndarray | Sequence[object]


def is_texts(X: Any) -> bool:
    """Whether `X` is a flat sequence of texts, some of which may be missing."""
    X = table_part(X)
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    if getattr(getattr(X, "dtype", None), "kind", "O") not in "OUT":
        return False
    return all(isinstance(x, str) or (pd.api.types.is_scalar(x) and pd.isna(x)) for x in X)


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Converts a pandas, Polars or Arrow table, an array, records or a list of texts.

    Returns:
        The frame, and whether its column names are the user's. An array's columns are called
        `x0`, `x1` and so on, and a list of texts becomes the column `text`.
    """
    X = table_part(X)
    if sparse.issparse(X):
        raise InputError("Sparse input is not supported. Pass X.toarray(), or the raw table.")
    if isinstance(X, str):
        raise InputError("X is a single string. Pass a list of texts, such as [text], or a table.")
    if hasattr(type(X), "collect_schema") and not hasattr(X, "to_arrow"):
        X = X.collect()  # A lazy Polars frame.
    if is_texts(X):
        return pd.DataFrame({TEXT: pd.Series(list(X), dtype=object)}), False
    if isinstance(X, dict) or (isinstance(X, list) and isinstance(X[0], dict)):
        X = pd.DataFrame(X)
    elif not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas"):
        X = _from_arrow(X)
    if not isinstance(X, pd.DataFrame):
        return _from_array(X), False
    given = X.columns.tolist()
    names = [plain(name) for name in given]
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise InputError(f"X has more than one column named {listing(repeated)}. Rename them.")
    if any(not isinstance(name, str | int | float) for name in given):
        X = X.set_axis(names, axis=1)
    return X, True


def arrow_to_pandas(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Converts an Arrow table or batch, keeping 64-bit integers exact in columns with nulls."""
    for at, field in enumerate(table.schema):
        # Polars uses unsigned category indices, which only recent versions of pyarrow can convert.
        arrow_type = field.type
        if pa.types.is_dictionary(arrow_type) and pa.types.is_unsigned_integer(
            arrow_type.index_type
        ):
            signed = pa.dictionary(pa.int64(), arrow_type.value_type, arrow_type.ordered)
            table = table.set_column(at, field.with_type(signed), table.column(at).cast(signed))
        elif getattr(arrow_type, "extension_name", None) == "arrow.uuid":
            texts = pa.array(
                [key and str(key) for key in table.column(at).to_pylist()], pa.string()
            )
            table = table.set_column(at, field.with_type(pa.string()), texts)
    return table.to_pandas(types_mapper=_WHOLE_NUMBERS.get)


def numpy_twin(values: pd.Series) -> pd.Series:
    """Converts an Arrow-backed or sparse column to an ordinary pandas column. Others are kept."""
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    converted = arrow_to_pandas(pa.table({"values": pa.array(values)}))["values"]
    return converted.set_axis(values.index).rename(values.name)


def _without_wide_integers(X: Any) -> Any:
    """Narrows the 128-bit integers of a Polars frame, which Arrow has no type for."""
    for name, kind in getattr(X, "schema", {}).items():
        if str(kind) in ("Int128", "UInt128"):
            from polars import Int64, UInt64

            column = X[name]
            low, high = column.min() or 0, column.max() or 0
            if low < -(2**63) or high >= (2**63 if low < 0 else 2**64):
                raise InputError(
                    f"Column {name!r} has integers that do not fit in 64 bits. Cast it to Float64, or if "
                    "they are codes, to String."
                )
            X = X.with_columns(column.cast(Int64 if high < 2**63 else UInt64))
    return X


def _from_arrow(X: ConvertsToPandas) -> pd.DataFrame | pd.Series:
    table = _without_wide_integers(X).to_arrow() if hasattr(X, "to_arrow") else X
    return arrow_to_pandas(table) if isinstance(table, pa.Table | pa.RecordBatch) else X.to_pandas()


def text_names(X: TableLike, named: bool, given: Name | Iterable[Name] | None) -> list[Name]:
    """The declared text columns, under their names in `as_frame`."""
    if is_texts(X):
        return [TEXT]
    if given is None:
        return []
    names = [given] if isinstance(given, Name) else list(given)
    # An array's columns have no names, so its text columns are given by position.
    return names if named else [f"x{name}" if isinstance(name, int) else name for name in names]


def _from_array(X: object) -> pd.DataFrame:
    # Rows given as lists may mix strings and numbers, which NumPy would turn into strings.
    array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise InputError(
            f"Expected a table, a 2D array or a list of texts, but X has shape {array.shape}. "
            "Reshape your data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one "
            "row. For images or other arrays, pass WithInputs(concepts, X)."
        )
    frame = pd.DataFrame(array, columns=[f"x{at}" for at in range(array.shape[1])], copy=False)
    return frame.infer_objects() if array.dtype == object else frame


# The number of rows of a streamed source from which the columns' kinds are inferred.
PREVIEW_ROWS = 131_072


class Corpus(Protocol):
    """A set of rows that may be too large for memory, or spread over several hosts."""

    @property
    def inputs(self) -> InputRows | None:
        """What the backbone reads of all rows, if that is not their table."""

    def __len__(self) -> int: ...

    def preview(self) -> pd.DataFrame:
        """The rows that decide the columns' kinds."""

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        """The rows at these positions, in this order."""

    def frames(self) -> Iterator[pd.DataFrame]:
        """This host's rows, in order."""

    def join(self, array: np.ndarray) -> np.ndarray:
        """Turns an array over this host's rows into one over all rows."""


def spread_rows(rows: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced row positions, in ascending order."""
    return np.unique(np.linspace(0, rows - 1, min(rows, most)).astype(np.int64))


@dataclass(frozen=True)
class InMemory:
    """A `Corpus` of one frame."""

    frame: pd.DataFrame
    inputs: InputRows | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def preview(self) -> pd.DataFrame:
        return self.frame

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        return self.frame.iloc[rows]

    def frames(self) -> Iterator[pd.DataFrame]:
        yield self.frame

    def join(self, array: np.ndarray) -> np.ndarray:
        return array


@dataclass(frozen=True)
class Streamed:
    """A `Corpus` that reads its source again for every pass.

    Attributes:
        read: Yields all rows of the source in batches.
        positions: The positions of the source's rows that belong to the corpus, in ascending order.
    """

    read: Callable[[], Iterator[pd.DataFrame]]
    positions: np.ndarray
    inputs = None

    def __len__(self) -> int:
        return len(self.positions)

    def preview(self) -> pd.DataFrame:
        return self.take(spread_rows(len(self), PREVIEW_ROWS))

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        wanted, order = np.unique(self.positions[rows], return_inverse=True)
        return concat_frames(list(Streamed(self.read, wanted).frames())).iloc[order]

    def frames(self) -> Iterator[pd.DataFrame]:
        start = 0
        for frame in self.read():
            first, last = np.searchsorted(self.positions, [start, start + len(frame)])
            if last > first:
                yield frame.iloc[self.positions[first:last] - start]
            start += len(frame)

    def join(self, array: np.ndarray) -> np.ndarray:
        return array


def concat_frames(batches: list[pd.DataFrame]) -> pd.DataFrame:
    """Joins batches, and keeps a column categorical even if their categories differ."""
    frame = pd.concat(batches)
    for at, dtype in enumerate(batches[0].dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            frame.isetitem(at, frame.iloc[:, at].astype("category"))
    return frame


def stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Joins arrays row after row. Token ids are as wide as their longest text, and are padded with 0.

    It empties the list as it goes, so that the rows are never in memory twice.
    """
    shape = np.max([part.shape for part in parts], axis=0)[1:]
    end = sum(map(len, parts))
    whole = np.zeros((end, *shape), np.result_type(*{part.dtype for part in parts}))
    while parts:
        part = parts.pop()
        whole[slice(end - len(part), end), *map(slice, part.shape[1:])] = part
        end -= len(part)
    return whole
