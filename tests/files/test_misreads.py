"""Files that are easy to read wrongly. Each gives the right table, or a message that names the cause."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxlogic import InputError, RuleClassifier
from jaxlogic.config.settings import FileSettings
from jaxlogic.data import table as limits
from jaxlogic.data.frames import as_frame
from jaxlogic.data.kinds import Declared, find_schema
from jaxlogic.files import reading as files
from jaxlogic.files import streams
from jaxlogic.files.reading import TableFile
from jaxlogic.files.streams import find_encoding
from tests.command_line import jaxlogic
from tests.files.test_files import CLEAN, values

SALES = "shop,sales,open\nA,10,yes\nB,20.5,no\nC,30,yes\n"
YEAR = datetime.date.today().year


@pytest.fixture
def read(tmp_path):
    def read(content, name="data", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        file = TableFile(tmp_path / name, FileSettings(**options))
        return file.read(), " ".join(file.notes)

    return read


@pytest.mark.parametrize(
    ("name", "cells", "years"),
    [
        ("birth", ["3/14/65", "1/2/01"], [1965, 2001]),
        ("DOB", ["14 Mar 65", "2-Jan-01 10:30"], [1965, 2001]),
        ("when", ["3/14/65", "1/2/88"], [1965, 1988]),
        ("ends", [f"3/14/{YEAR % 100 + 3}", "1/2/98"], [YEAR + 3, 1998]),
    ],
)
def test_short_years_follow_their_column_and_say_so(read, name, cells, years):
    frame, notes = read(f"{name},n\n" + "".join(f"{cell},1\n" for cell in cells))
    assert frame[name].dt.year.tolist() == years and f"read as in {years[0]}" in notes


def test_short_years_that_could_be_either_are_asked_about_and_then_kept(read, tmp_path):
    written = "when,n\n3/14/65,1\n3/15/66,2\n"
    with pytest.raises(InputError, match=r"1966 or 2066.*--years"):
        read(written)
    for side, year in (("past", 1965), ("future", 2065)):
        schema = trained_on(tmp_path / "data", written, years=side)
        later = schema.read(pd.DataFrame({"when": ["3/14/65"], "n": [1]}))
        assert later.columns["when"].values[0] == np.datetime64(f"{year}-03-14")


@pytest.mark.parametrize(
    "written",
    [
        SALES + "Total,60.5,\n",
        SALES + "Grand total,60.5,all\n",
        SALES + "TOTAL:,,\n",
        SALES.replace("C,", "Subtotal,30.5,\nC,") + "Total,60.5,\n",
        SALES.replace("B,", "shop,sales,open\nB,"),
        SALES.replace("B,", '\ufeff"shop","Sales","open"\nB,'),
    ],
)
def test_totals_and_repeated_headers_are_no_rows(read, written):
    frame, notes = read(written)
    pd.testing.assert_frame_equal(frame, read(SALES)[0])
    assert "skipped" in notes


def test_a_total_below_several_batches(read, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 3)
    assert read("a,b\n" + "x,1\n" * 6 + "Total,6\n")[0].b.tolist() == [1] * 6


def test_a_firm_called_total_stays_and_a_reordered_header_is_refused(read):
    frame, notes = read(SALES + "Total,7,yes\n")
    assert frame.shop.tolist()[-1] == "Total" and "read as data" in notes
    assert len(read(SALES + "Total,7,\nD,1,no\nTotal,9,\n")[0]) == 6
    with pytest.raises(InputError, match="line 5 repeats the header in another order"):
        read(SALES + "sales,shop,open\n5,D,no\n")


def workbook(*rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def test_a_formula_without_a_value_is_no_gap(read):
    with pytest.raises(InputError, match="B4 holds a formula with no saved value"):
        read(workbook(["a", "b"], [1, 0], [2, None], [3, "=A4*2"]))
    frame, _ = read(workbook(["a", "b"], ["x", 0], ["y", None], ["z", 4], ["Total", "=SUM(B2:B4)"]))
    assert values(frame.b) == [0, None, 4]


def test_times_with_and_without_a_zone_are_not_compared_in_silence(read):
    naive = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=3, freq="h")})
    zoned = naive.assign(at=naive["at"].dt.tz_localize("Asia/Tokyo"))
    for trained, later, cause in ((zoned, naive, "has none here"), (naive, zoned, "has one here")):
        with pytest.raises(InputError, match=cause):
            find_schema(trained, Declared())[0].read(later)
    with pytest.raises(InputError, match="times without one"):
        read("at,n\n2024-01-01 10:00+02:00,1\n2024-01-01 11:00,2\n")


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S.000", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %H:%M:%S"),
        *("%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000", "%d%b%Y %H:%M:%S"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%m/%d/%Y %I:%M:%S\u202f%p", "%d/%m/%Y %H:%M:%S-00"),
    ],
)
def test_every_usual_way_to_write_a_time_is_read(form, read):
    times = pd.Series(pd.date_range("2021-01-25 10:11:12", periods=20, freq="1031h"))
    frame, _ = read(pd.DataFrame({"at": times.dt.strftime(form), "n": 1}).to_csv(index=False))
    assert frame["at"].dt.tz_localize(None).tolist() == times.tolist()


@pytest.mark.parametrize("rows", [5, limits.BATCH_ROWS + 5])
def test_a_named_range_index_is_a_column(read, rows):
    index = pd.RangeIndex(10, 10 + 2 * rows, 2, name="key")
    frame, _ = read(pd.DataFrame({"a": np.arange(rows)}, index).to_parquet())
    assert frame.key.tolist() == index.tolist() and frame.a.tolist() == list(range(rows))


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize(
    "options",
    [{}, {"indent": 2}, *({"orient": orient} for orient in ("split", "index", "table"))],
    ids=str,
)
def test_each_layout_of_pandas_json(read, options):
    clean = read(CLEAN)[0]
    pd.testing.assert_frame_equal(
        read(clean.astype({"day": "M8[ns]"}).to_json(**options), "data.json")[0], clean
    )


def test_feather_and_whole_numbers_past_int64(read):
    table = pa.table(
        {"a": pa.array([2**64 - 1, None, 2**63 + 1], pa.uint64()), "b": ["x", "y", "z"]}
    )
    for write in (pa.ipc.new_file, pa.ipc.new_stream, pq.ParquetWriter):
        buffer = io.BytesIO()
        with write(buffer, table.schema) as writer:
            writer.write_table(table)
        frame, _ = read(buffer.getvalue())
        assert frame.to_dict("list") == table.to_pydict()
        cells = find_schema(frame, Declared())[0].read(frame).columns["a"]
        assert cells.values[~cells.missing].tolist() == [2**64 - 1, 2**63 + 1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_after_megabytes_of_ascii(read, encoding):
    written = "a,b\n" + f"{'x' * 1000},1\n" * 2500 + "Zoë,2\n"
    assert read(gzip.compress(written.encode(encoding)), "d.csv")[0].a.iloc[-1] == "Zoë"


DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2, 1)]
TWINS = {
    "boolean": ([True, False, True], [pa.bool_()]),
    "number": (
        [1, 2, 1],
        [pa.int8(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(22, 2)],
    ),
    "category": (
        ["a", "b", "a"],
        [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
    ),
    "date": (DAYS, [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns")]),
}


@pytest.mark.parametrize(
    ("kind", "own"), [(kind, own) for kind in TWINS for own in TWINS[kind][1]], ids=str
)
def test_every_type_reads_like_its_numpy_twin(kind, own):
    cells = [*TWINS[kind][0], None]
    table = pa.table({"a": pa.array(cells).cast(own)})
    schema, _ = find_schema(pd.DataFrame({"a": cells}), Declared())
    expected = schema.read(pd.DataFrame({"a": cells})).columns["a"]
    # Polars crashes on a string view of an old pyarrow, and holds all its strings as views anyway.
    polars = pl.DataFrame({"a": cells}) if own == pa.string_view() else pl.from_arrow(table)
    for X in (table, polars, table.to_pandas(types_mapper=pd.ArrowDtype)):
        frame, _ = as_frame(X)
        assert find_schema(frame, Declared())[0].columns[0].kind == kind
        found = schema.read(frame).columns["a"]
        assert (
            found.missing.tolist() == expected.missing.tolist() and found.labels == expected.labels
        )
        assert found.values[:3].tolist() == expected.values[:3].tolist()


def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch):
    X = np.broadcast_to(np.zeros(1, np.int8), (2**31, 1))
    with pytest.raises(InputError, match="2,147,483,648 rows, and the limit is"):
        RuleClassifier().fit(X, X[:, 0])
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    pd.DataFrame({"a": [1, 2, 3]}).to_parquet(tmp_path / "d.parquet")
    assert "d.parquet has 3 rows" in " ".join(
        jaxlogic(
            "train", tmp_path / "d.parquet", "--target", "a", "--out", tmp_path / "m", code=2
        ).err.split()
    )


def test_a_guessed_encoding_shows_what_it_gives(read):
    assert (
        "Windows-1252, which gives 'Genève'" in read("a,b\nOslo,1\nGenève,2\n".encode("cp1252"))[1]
    )


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("d.csv", text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda text: pa.compress(text, "zstd", asbytes=True),
        zipped,
        lambda text: workbook(["a", "b"], [1, 2]),
        lambda text: pd.read_csv(io.BytesIO(text)).to_parquet(),
    ],
    ids=["gzip", "bzip2", "xz", "zstd", "zip", "xlsx", "parquet"],
)
def test_any_packed_file_that_is_cut_short_says_so(read, pack):
    packed = pack(b"a,b\n" + b"".join(b"%d,%d\n" % (n, n * n) for n in range(2000)))
    assert len(read(packed)[0])
    with pytest.raises(InputError, match="damaged or cut short"):
        read(packed[: len(packed) * 3 // 4])


def test_a_zip_with_a_password_says_so(read):
    packed = bytearray(zipped(SALES))
    packed[packed.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(InputError, match="has a password"):
        read(bytes(packed))


def test_an_error_of_the_caller_is_not_blamed_on_the_file(tmp_path):
    (tmp_path / "d.csv").write_text(SALES)
    with pytest.raises(ZeroDivisionError), streams.open_text(tmp_path / "d.csv", "utf-8"):
        raise ZeroDivisionError


def test_polars_categories_keep_their_order_in_a_frame_and_in_a_file(read):
    grades = pl.DataFrame({"a": pl.Series(["low", "high", None], dtype=pl.Enum(["low", "high"]))})
    buffer = io.BytesIO()
    grades.write_ipc(buffer)
    for frame in (as_frame(grades)[0], read(buffer.getvalue())[0]):
        assert values(frame.a) == ["low", "high", None]
        assert frame.a.cat.ordered and frame.a.cat.categories.tolist() == ["low", "high"]


def trained_on(path, written, **options):
    path.write_text(written)
    file = TableFile(path, FileSettings(**options))
    return find_schema(file.read(), Declared(spelling=file.spelling))[0]


def later_rows(path, written, schema):
    path.write_text(written)
    file = TableFile(path)
    (frame,) = file.batches({column.name: column for column in schema.columns})
    return frame, " ".join(file.notes)


def test_the_date_order_of_training_settles_a_later_file_that_does_not(tmp_path):
    schema = trained_on(tmp_path / "old.csv", "day,n\n25/03/2024,1\n01/02/2024,2\n")
    frame, notes = later_rows(tmp_path / "new.csv", "day,n\n06/09/2024,1\n", schema)
    assert frame.day.iloc[0] == pd.Timestamp("2024-09-06")
    frame, notes = later_rows(tmp_path / "new.csv", "day,n\n06/09/2024,1\n06/25/2024,1\n", schema)
    assert frame.day.iloc[0] == pd.Timestamp("2024-06-09") and not notes


def test_categories_that_differ_in_case_are_one_unless_the_user_lists_both(tmp_path):
    plans = pd.DataFrame({"plan": ["Pro"] * 12 + ["pro", "Free"] * 10})
    for frame, expected in ((plans, ["Pro", "Pro"]), (plans.astype("category"), ["Pro", "pro"])):
        schema, _ = find_schema(frame, Declared())
        assert (
            later_rows(tmp_path / "new.csv", "plan\nPRO\npro\n", schema)[0].plan.tolist()
            == expected
        )


def test_indented_json_in_a_markdown_fence(read):
    assert read('```json\n[\n {"a": 1},\n {"a": 2}\n]\n```\n', "d.json")[0].a.tolist() == [1, 2]


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=8), min_size=1, max_size=30
    )
)
@example(["\u2713", "\u2717"] * 200)
@example(['<meta charset="windows-1252"> \xe9'])
@example(["'h"])
@example(["\x01\x02\x1b"] * 9)
def test_valid_utf8_is_read_as_utf8(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "valid.csv"
    path.write_bytes("\n".join(["name,n", *(f"{cell},1" for cell in cells)]).encode())
    assert find_encoding(path, "cp1251", []) == "utf-8"


def test_a_model_remembers_its_encoding_for_files_that_are_not_unicode(tmp_path):
    rows = pd.DataFrame({"city": ["Москва", "Казань"] * 40, "y": [1, 0] * 40})
    for encoding in ("cp1251", "utf-8"):
        rows.to_csv(tmp_path / f"{encoding}.csv", index=False, encoding=encoding)
    options = (
        "--target",
        "y",
        "--selector",
        "search",
        "--encoding",
        "cp1251",
        "--out",
        tmp_path / "m",
    )
    jaxlogic("train", tmp_path / "cp1251.csv", *options)
    for encoding in ("cp1251", "utf-8"):
        jaxlogic(
            "explain", tmp_path / "m", tmp_path / f"{encoding}.csv", "--out", tmp_path / "o.csv"
        )
        assert pd.read_csv(tmp_path / "o.csv").prediction.tolist() == rows.y.tolist()
