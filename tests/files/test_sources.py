"""Sources other than CSV, tables other than pandas', and the limits on all of them."""

import datetime
import json
import socket

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, load
from jaxlogic.config.settings import DataSettings, FileSettings
from jaxlogic.data import table as limits
from jaxlogic.data.kinds import find_schema
from jaxlogic.files import reading as files
from jaxlogic.files import sources
from jaxlogic.files.reading import TableFile
from jaxlogic.files.sources import load_dataset
from tests.command_line import jaxlogic


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pytest.param(pl.from_pandas, marks=pytest.mark.slow),
        lambda X: pl.from_pandas(X).lazy(),
    ],
)
def test_polars_and_arrow_tables(convert, model, train, test):
    again = RuleClassifier().fit(convert(train[0]), pl.Series(train[1].tolist()))
    assert again.explain(convert(test[0])).to_records() == model.explain(test[0]).to_records()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "d.jsonl",
            lambda X, path: X.to_json(path, orient="records", lines=True, date_format="iso"),
        ),
        (
            "d.jsonl.gz",
            lambda X, path: X.to_json(path, orient="records", lines=True, date_format="iso"),
        ),
        ("d.json", lambda X, path: X.to_json(path, orient="records", indent=1, date_format="iso")),
        ("d.xlsx", lambda X, path: X.to_excel(path, startrow=2, startcol=1, index=False)),
        ("d.tsv.xz", lambda X, path: X.to_csv(path, sep="\t", index=False)),
    ],
)
def test_every_format_gives_the_same_explanations(name, write, model, test, tmp_path):
    model.save(tmp_path / "m")
    write(test[0].iloc[:, ::-1].rename(columns=str.upper), tmp_path / name)
    jaxlogic("explain", tmp_path / "m", tmp_path / name, "--out", tmp_path / "o.jsonl")
    written = [*map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())]
    first_line = {"d.jsonl": 1, "d.jsonl.gz": 1, "d.xlsx": 4, "d.tsv.xz": 2}.get(name)
    lines = [record.pop("line", None) for record in written]
    assert lines == [first_line and first_line + row for row in range(len(test[0]))]
    assert written == model.explain(test[0]).to_records()


def test_a_workbook_with_a_cover_sheet_a_title_and_padded_codes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Sales 2024"],
        [],
        ["code", "day", "y"],
        [7, datetime.date(2024, 3, 4), 1.5],
        [12, None, "#N/A"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = sheet["A5"].number_format = "000"
    book.save(tmp_path / "d.xlsx")
    source = TableFile(tmp_path / "d.xlsx")
    frame = source.read(["y"])
    assert frame.iloc[0].tolist() == ["007", pd.Timestamp("2024-03-04"), 1.5]
    assert frame.iloc[1].isna().tolist() == [False, True, True]
    assert "'Data' was read" in source.notes[0]
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        TableFile(tmp_path / "d.xlsx", FileSettings(sheet="Dta")).read()


def test_json_lines_with_late_keys_nesting_and_a_broken_line(tmp_path):
    path = tmp_path / "d.jsonl"
    path.write_text('{"a": 1}\n\n{"a": 2, "b": {"c": "007"}}\n')
    assert TableFile(path).read().iloc[1].to_dict() == {"a": 2, "b.c": "007"}
    path.write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(InputError, match="line 2 is not valid JSON"):
        TableFile(path).read()


def test_a_parquet_file_read_in_batches_gives_the_same_model(train, test, tmp_path, monkeypatch):
    train[0].assign(churn=train[1].mask(train[1].index == 5)).to_parquet(tmp_path / "d.parquet")

    def records():
        words = ("--target", "churn", "--out", tmp_path / "m", "--set", "selector=search")
        printed = jaxlogic("train", tmp_path / "d.parquet", *words).out
        return printed, load(tmp_path / "m").explain(test[0]).to_records()

    whole = records()
    monkeypatch.setattr(sources, "STREAMED_ROWS", 100)
    monkeypatch.setattr(files, "BATCH_ROWS", 256)
    monkeypatch.setattr(TableFile, "read", None)
    assert records() == whole


def test_a_column_that_gives_the_target_away_is_named(train):
    with pytest.warns(DataWarning, match="'left_on' alone gives the target away"):
        RuleClassifier(selector="search").fit(
            train[0].assign(left_on=train[1] == "leaves"), train[1]
        )


def test_limits_are_refused_at_once(tmp_path):
    fit = RuleClassifier().fit
    with pytest.raises(InputError, match="limit is 20,000"):
        fit(np.zeros((2, limits.MAX_COLUMNS + 1)), [0, 1])
    with pytest.raises(InputError, match="limit is 1,000"):
        fit(np.zeros((1001, 1)), np.arange(1001))
    with pytest.raises(InputError, match="10,000,000 characters"):
        fit(["a" * (limits.MAX_CELL + 1), "b"], [0, 1])
    (tmp_path / "d.csv").write_text("a,b\n1," + "x" * (limits.MAX_CELL + 1))
    with pytest.raises(InputError, match=r"line 2.*10,000,000 characters"):
        TableFile(tmp_path / "d.csv").read()


def test_a_whole_run_opens_no_connection(train, tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(socket.socket, "connect", tried.append)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **more: tried.append(address))
    monkeypatch.chdir(tmp_path)
    train[0].assign(churn=train[1]).to_csv("d.csv", index=False)
    jaxlogic("train", "d.csv", "--target", "churn", "--set", "selector=search")
    jaxlogic("report", "runs/d")
    assert tried == []


def test_typography_makes_no_new_category_or_label(tmp_path):
    lines = [
        "city,y",
        "-,---",
        "O'Neil,no",
        "O’Neil,no.",
        "O'Neil,no",
        "La Paz,ｙｅｓ",
        "La Paz,yes",
        "La\xa0Paz,yes",
    ]
    (tmp_path / "d.csv").write_text("\n".join(lines), "utf-8")
    data = sources.load_dataset(DataSettings(str(tmp_path / "d.csv"), "y", holdout=0), 0)
    cities = pd.concat([data.inputs(data.training.X.index).preview()[["city"]]] * 4)
    assert find_schema(cities, data.declared)[0].columns[0].categories == ("O'Neil", "La Paz")
    assert data.training.y.tolist() == ["no"] * 3 + ["yes"] * 3
    assert len(data.notes) == 3


@pytest.mark.parametrize("name", ["d.xlsx", "d.jsonl"])
def test_a_real_number_and_a_text_with_a_thousands_point_are_told_apart(name, tmp_path):
    frame = pd.DataFrame({"text": ["3.756", "4.505,85"], "real": [3.756, 1.5]})
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    frame.to_json(tmp_path / "d.jsonl", orient="records", lines=True)
    assert TableFile(tmp_path / name).read().to_dict("list") == {
        "text": [3756, 4505.85],
        "real": [3.756, 1.5],
    }


@pytest.mark.parametrize(
    ("name", "texts"), [("d.csv", ("review",)), ("d.csv", ()), ("d.parquet", ("review",))]
)
def test_the_texts_of_a_long_file_are_read_in_batches_as_they_are_whole(
    name, texts, tmp_path, monkeypatch
):
    reviews = [f"the {n} th visit was, well, quite good" if n % 50 else None for n in range(250)]
    rows = pd.DataFrame(
        {"stars": np.arange(250) % 5, "review": reviews, "y": ["a", "b", "a", None, "b"] * 50}
    )
    rows.to_csv(tmp_path / name, index=False) if name == "d.csv" else rows.to_parquet(
        tmp_path / name
    )
    settings = DataSettings(source=str(tmp_path / name), target="y", text=texts)
    whole = load_dataset(settings, 0)
    for module in ("reading", "columnar"):
        monkeypatch.setattr(f"jaxlogic.files.{module}.BATCH_ROWS", 100)
    batched = load_dataset(settings, 0)
    corpus, expected = (data.inputs(data.training.X.index) for data in (batched, whole))
    assert len(list(corpus.frames())) == 3 and batched.notes == whole.notes
    order = np.arange(len(corpus))[::-1]
    pd.testing.assert_frame_equal(corpus.take(order), expected.take(order))


def test_a_sample_of_the_training_rows_is_spread_and_follows_the_seed():
    first, again, other = (
        load_dataset(DataSettings(source="adult@test", holdout=0, sample=0.1), seed)
        for seed in (0, 0, 1)
    )
    rows = first.training.X.index
    assert rows.equals(again.training.X.index) and not rows.equals(other.training.X.index)
    assert rows.max() == pytest.approx(10 * len(rows), rel=0.02) and first.held_out == 0
