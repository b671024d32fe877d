"""An xlsx workbook's sheet as rows of strings."""

import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING

from jaxlogic.data.literals import stored_number
from jaxlogic.data.table import find_column
from jaxlogic.errors import InputError, listing
from jaxlogic.files.grids import HEAD_ROWS, Row, find_header, is_called_total
from jaxlogic.files.streams import ZIP, damaged

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet


def is_workbook(path: Path, magic: bytes) -> bool:
    """Whether the file is an xlsx workbook. Other kinds of workbook are refused."""
    names: list[str] = []
    if magic.startswith(ZIP) and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    if magic.startswith(b"\xd0\xcf\x11\xe0") or {"content.xml", "xl/workbook.bin"} & set(names):
        raise InputError(
            f"{path} is an xls, xlsb or ods workbook, or has a password. Save it as plain xlsx or CSV."
        )
    return "xl/workbook.xml" in names


def _text(cell: "ReadOnlyCell") -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool):
        digits = cell.number_format
        if len(digits) > 1 and set(digits) == {"0"}:  # A code, shown with its leading zeros.
            return f"{value:0{len(digits)}.0f}"
        if "%" in re.sub(r'"[^"]*"|\\.', "", digits):  # In quotes, the sign is only a suffix.
            return stored_number(f"{Decimal(str(value)).scaleb(2):f}") + "%"
        return stored_number(
            str(int(value) if value == int(value) and abs(value) < 1e15 else value)
        )
    return "" if value is None else str(value)


def _open(file: IO[bytes], values: bool) -> "Workbook":
    import openpyxl

    # openpyxl warns about styles and other features that are not read here.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=values)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Many writers state the sheet's size wrongly.
    return book


def _rows(lines: Iterable[Sequence["ReadOnlyCell"]]) -> Iterator[Row]:
    width = 0
    for line, cells in enumerate(lines, 1):
        texts = [_text(cell) for cell in cells]
        width = max(width, len(texts))
        yield line, texts + [""] * (width - len(texts))


def _calculated_rows(sheet: "ReadOnlyWorksheet", path: Path) -> Iterator[Sequence["ReadOnlyCell"]]:
    """Yields a sheet's rows of cells. Raises at a formula whose value has never been calculated.

    Programs that write formulas save either no value, or a 0 with a flag that asks for
    recalculation on opening. The sheet is opened a second time, to look for formulas, only if it
    has such cells.
    """
    with zipfile.ZipFile(path) as archive:
        is_pending = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    unsaved, formulas = (None, 0) if is_pending else (None,), None
    with path.open("rb") as file:
        for line, cells in enumerate(sheet.iter_rows(), 1):
            maybe_uncalculated = [
                cell
                for cell in cells
                if cell.data_type == "n" and cell.value in unsaved and hasattr(cell, "column")
            ]
            if maybe_uncalculated and not is_called_total([*map(_text, cells)]):
                formulas = formulas or enumerate(_open(file, False)[sheet.title].iter_rows(), 1)
                written = next(formula_cells for at, formula_cells in formulas if at == line)
                for cell in maybe_uncalculated:
                    if written[cell.column - 1].data_type == "f":
                        raise InputError(
                            f"{path}, cell {cell.coordinate} holds a formula with no saved value. Open "
                            "the workbook in a spreadsheet and save it, so that it is calculated."
                        )
            yield cells


def sheet_rows(
    path: Path, name: str | None, expected: Collection[object], notes: list[str]
) -> Iterator[Row]:
    """Yields the rows of the named sheet, or of the one that best matches the `expected` columns.

    Visible sheets are preferred. Formulas give their saved values.
    """
    try:
        with path.open("rb") as file:
            sheets = {sheet.title: sheet for sheet in _open(file, True).worksheets}
            if name is None:
                fits = {
                    title: find_header(
                        list(itertools.islice(_rows(sheet.iter_rows()), HEAD_ROWS)), expected
                    )[1][:2]
                    for title, sheet in sheets.items()
                }
                name = max(
                    fits, key=lambda title: (sheets[title].sheet_state == "visible", fits[title])
                )
                if len(sheets) > 1:
                    notes.append(
                        f"{path.name} has the sheets {listing(sheets)}; {name!r} was read. See --sheet."
                    )
            yield from _rows(
                _calculated_rows(sheets[find_column(name, list(sheets), "sheet")], path)
            )
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, ValueError, EOFError) as error:
        raise damaged(path, error) from None
