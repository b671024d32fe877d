import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlogic import RuleClassifier
from tests.recount import check_promises


def test_promises_hold_with_every_kind_of_column(model, train, test):
    records = check_promises(model, *train, test[0])
    assert {atom["column"] for record in records for atom in record["atoms"]} == set(train[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"max_length": 6, "min_support": 5},
        {"max_length": 1, "settings": {"search_beam_width": 3}},
        {"settings": {"sample_rows": 300, "atoms.max_candidates": 8, "atoms.max_table_atoms": 30}},
    ],
    ids=["long", "short with a beam", "sampled and capped"],
)
def test_promises_hold_under_other_settings(arguments, train, test):
    check_promises(RuleClassifier(selector="search", **arguments).fit(*train), *train, test[0])


@pytest.mark.slow
def test_the_gumbel_sampler_alone_teaches_the_generator(train, test):
    def sufficiency(epochs):
        changes = {"teacher_epochs": 0, "epochs": epochs, "learning_rate": 4e-3, "beam_width": 1}
        model = RuleClassifier(settings={"generator": changes}).fit(*train)
        return model.evaluate(*test)["sufficiency"]

    assert sufficiency(15) > max(sufficiency(0) + 0.15, 0.5)


COLUMNS = {
    "tiny": lambda rng, n: rng.integers(1, 9, n) * 1e-9,
    "float32": lambda rng, n: (rng.integers(0, 30, n) / 10).astype(np.float32),
    "huge": lambda rng, n: 2**60 + rng.integers(0, 9, n),
    "unsigned": lambda rng, n: rng.integers(0, 256, n).astype(np.uint8),
    "nullable": lambda rng, n: pd.array(rng.choice([None, 0, 0, 1, 5, 70], n), "Int64"),
    "infinite": lambda rng, n: rng.choice([-np.inf, -2.5, 0.1, 7, np.inf, np.nan], n),
    "words": lambda rng, n: rng.choice(np.array(["", " a", "x AND y", '"', "é", None]), n),
    "coded": lambda rng, n: pd.Categorical(rng.integers(0, 4, n)),
    "maybe": lambda rng, n: pd.array(rng.choice([True, False, None], n), "boolean"),
    "moment": lambda rng, n: pd.to_datetime(rng.integers(0, 10**7, n) + 16 * 10**11, unit="ms"),
    "zoned": lambda rng, n: pd.to_datetime(rng.integers(0, 90, n), unit="h", utc=True).tz_convert(
        "Asia/Tokyo"
    ),
}


TABLES = {
    "names": st.lists(st.sampled_from(sorted(COLUMNS)), min_size=1, max_size=3, unique=True),
    "rows": st.sampled_from([12, 33, 150]),
    "seed": st.integers(0, 2**16),
}


@settings(max_examples=25)
@given(**TABLES)
def test_promises_hold_for_the_atoms_of_random_tables(names, rows, seed):
    check_random_table(names, rows, seed, 2, selector="search", settings={"backbone.epochs": 1})


@pytest.mark.slow
@settings(max_examples=30)
@given(**TABLES, classes=st.integers(2, 3), selector=st.sampled_from(["generator", "search"]))
def test_promises_hold_for_whole_fits_of_random_tables(names, rows, seed, classes, selector):
    check_random_table(names, rows, seed, classes, selector=selector)


def check_random_table(names, rows, seed, classes, **arguments):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: COLUMNS[name](rng, rows + 40) for name in names})
    codes = pd.factorize(frame[names[0]], sort=True)[0][:rows]
    y = np.where(
        rng.random(rows) < 0.8,
        codes * classes // (codes.max() + 1) % classes,
        rng.integers(classes, size=rows),
    )
    y[:classes] = range(classes)
    model = RuleClassifier(**arguments, random_state=seed).fit(frame[:rows], y)
    check_promises(model, frame[:rows], y, frame[rows:])


def test_a_row_alone_gets_what_it_gets_in_a_batch(model, test):
    for X in (test[0][:40], test[0][:40].astype({"city": object, "age": "float32"})):
        alone = [model.explain(X[at : at + 1])[0].to_record() | {"row": at} for at in range(len(X))]
        assert alone == model.explain(X).to_records()
