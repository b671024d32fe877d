import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError
from jaxlogic.config.settings import FileSettings
from jaxlogic.data.table import Column
from jaxlogic.files.labels import match_labels, unify_labels
from jaxlogic.files.reading import TableFile

CLEAN = "name,price,day,ok\nZoë,1234.5,2021-03-04,true\nAl,-3.75,2021-11-25,false\nBo,,,true\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return TableFile(tmp_path / "data", FileSettings(**options)).read()

    return read


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", data)
    return buffer.getvalue()


def values(column):
    return [None if pd.isna(value) else value for value in column]


def test_a_clean_file(read):
    frame = read(CLEAN)
    assert values(frame["name"]) == ["Zoë", "Al", "Bo"]
    assert values(frame.price) == [1234.5, -3.75, None]
    assert values(frame.day) == [pd.Timestamp("2021-03-04"), pd.Timestamp("2021-11-25"), None]
    assert values(frame.ok) == [True, False, True]


def dated(first, second):
    return CLEAN.replace("2021-03-04", first).replace("2021-11-25", second)


SAME = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ")},
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,,\n")},
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaced header": CLEAN.replace("price", " price "),
    "decomposed": CLEAN.replace("ë", "e\u0308"),
    "decimal comma": CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("3.75", "3,75"),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-3.75", "($3.75)"),
    "spaces and minus": CLEAN.replace("1234.5", "1\u00a0234.5 €").replace("-3.75", "\u22123.75 €"),
    "gaps": CLEAN.replace("Bo,,", "Bo,#DIV/0!,N/A"),
    "capitals": CLEAN.replace("true", "TRUE"),
    "day first": dated("04/03/2021", "25/11/2021"),
    "month first": dated("3/4/21", "11/25/21"),
    "named months": dated("4 Mar 2021", '"November 25, 2021"'),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_same_table(read, form):
    pd.testing.assert_frame_equal(read(SAME[form]), read(CLEAN))


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("a,b\n03/04/2021,x\n", "--date-order", {"date_order": "dmy"}, pd.Timestamp("2021-04-03")),
        ("a;b\n1.234;x\n", "--decimal", {"decimal": ","}, 1234),
        ("a,b\nМосква,x\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "Москва"),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, content, flag, options, expected):
    with pytest.raises(InputError, match=flag):
        read(content)
    assert read(content, **options).a[0] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "more than one column"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ('a,b\n1,2\n3,"open\n4,5\n', "line 3"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1 and no more", "cut short"),
    ],
)
def test_broken_files_name_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_codes_stay_text_and_namibia_is_no_gap(read):
    frame = read("agent,zip,country,colour,garage\n007,90210,NA,NA,None\n12,10115,DE,red,Big\n")
    assert values(frame.iloc[0]) == ["007", "90210", "NA", None, "None"]


def test_large_integers_stay_exact_beside_gaps(read):
    assert values(read("a,b\n9007199254740993,x\n,y\n").a) == [9007199254740993, None]


def test_a_stray_word_among_numbers_is_refused(tmp_path):
    (tmp_path / "d.csv").write_text(
        "a,b\n" + "".join(f"{n},x\n" for n in range(30)) + "refused,x\n"
    )
    file = TableFile(tmp_path / "d.csv")
    with pytest.raises(InputError, match="line 32 has 'refused'"):
        file.read()
    assert TableFile(file.path, FileSettings(missing=("refused",))).read().a.sum() == 435


def test_a_file_to_explain_is_read_by_the_training_kinds(tmp_path):
    columns = {
        "code": Column("code", "category", ("7", "A", "Oslo")),
        "Age": Column("Age", "number"),
    }
    (tmp_path / "d.csv").write_text("extra, AGE ,Code\n1,30,7\n2,?,oslo\n")
    (frame,) = TableFile(tmp_path / "d.csv").batches(columns)
    assert {name: values(frame[name]) for name in frame} == {
        "code": ["7", "Oslo"],
        "Age": [30, None],
    }
    for cell, cause in (("thirty", "line 2 has 'thirty'"), ("30%", "--percent")):
        (tmp_path / "d.csv").write_text(f"age,code\n{cell},A\n")
        with pytest.raises(InputError, match=cause):
            list(TableFile(tmp_path / "d.csv").batches(columns))


def test_labels_are_matched_whatever_their_case_or_type():
    notes = []
    assert unify_labels(pd.Series(["Yes", "Yes", "YES", "no"]), notes).tolist() == ["Yes"] * 3 + [
        "no"
    ]
    assert notes == ["The label 'YES' is read as 'Yes'."]
    assert match_labels(pd.Series([" yes", "", "?"]), ["No", "Yes"]).tolist() == ["Yes", None, None]
    assert match_labels(pd.Series(["1.0", "0", np.nan]), [0, 1]).tolist() == [1, 0, None]
