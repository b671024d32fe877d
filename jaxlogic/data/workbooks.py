"""An xlsx workbook's sheet as rows of strings."""

import datetime
import itertools
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from jaxlogic.data.grids import HEAD_ROWS, Row, find_header
from jaxlogic.data.reading import find_column
from jaxlogic.data.spelling import stored_number
from jaxlogic.errors import InputError, listing


def is_workbook(path: Path, magic: bytes) -> bool:
    """Whether the file is an xlsx workbook. Other kinds of workbook are refused."""
    names: list[str] = []
    if magic == b"PK\x03\x04" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    if magic == b"\xd0\xcf\x11\xe0" or {"content.xml", "xl/workbook.bin"} & set(names):
        raise InputError(
            f"{path} is an xls, xlsb or ods workbook, or has a password. Save it as plain xlsx or CSV."
        )
    return "xl/workbook.xml" in names


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        digits = cell.number_format
        if len(digits) > 1 and set(digits) == {"0"}:  # A code, shown with its leading zeros.
            return f"{value:0{len(digits)}.0f}"
        return stored_number(
            str(int(value) if value == int(value) and abs(value) < 1e15 else value)
        )
    return "" if value is None else str(value)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Many writers state the sheet's size wrongly.
    width = 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        texts = [_text(cell) for cell in cells]
        width = max(width, len(texts))
        yield line, texts + [""] * (width - len(texts))


def read_rows(
    path: Path, name: str | None, expected: Collection[object], notes: list[str]
) -> Iterator[Row]:
    """The named sheet, else the first that has the expected columns. Formulas give their saved values."""
    import openpyxl

    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # Of styles and other things unread.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name is None:
                fits = {
                    title: find_header(list(itertools.islice(_rows(sheet), HEAD_ROWS)), expected)[
                        1
                    ][:2]
                    for title, sheet in sheets.items()
                }
                name = max(
                    fits, key=lambda title: (sheets[title].sheet_state == "visible", fits[title])
                )
                if len(sheets) > 1:
                    notes.append(
                        f"{path.name} has the sheets {listing(sheets)}; {name!r} was read. See --sheet."
                    )
            yield from _rows(sheets[find_column(name, list(sheets), "sheet")])
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save it again.") from None
