"""What leaves the machine: a book or a list holds no training row, and an open model no banned column."""

import copy
import pickle
import stat

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlogic
from jaxlogic import InputError, analysis
from tests.command_line import jaxlogic as run
from tests.tables import bills, customers, reviews

DETAILS = ["rival", "without", "change", "reasons"]


@pytest.fixture(scope="module", params=["book", "backbone", "list", "banned", "texts"])
def closed(request, model, regressor, reader, train):
    X, y = train
    return {
        "book": lambda: (regressor.condense(10), X, bills(X)),
        "backbone": lambda: (model.condense(10, chooser="backbone"), X, y),
        "list": lambda: (regressor.condense(10, selector="list"), X, bills(X)),
        "banned": lambda: (model.condense(10).steer(ban="member", strike=1), X, y),
        "texts": lambda: (reader.condense(8), *reviews(800, 0)),
    }[request.param]()


def arrays_in(folder):
    return {path.stem: np.load(path) for path in (folder / "rows").iterdir()}


def test_a_saved_book_has_no_rows_and_answers_as_before(closed, tmp_path):
    book, X, y = closed
    book.save(tmp_path / "m")
    assert all(name.startswith("sums.") for name in arrays_in(tmp_path / "m"))
    if not hasattr(book, "classes_"):
        stored = np.concatenate([array.ravel() for array in arrays_in(tmp_path / "m").values()])
        assert not np.isclose(stored[:, None], y.to_numpy()[None], rtol=1e-11, atol=0).any()
        assert repr(y.max())[11:19] not in (tmp_path / "m" / "manifest.json").read_text()
    shifted = X[:400].assign(**({"age": 20} if "age" in X else {"stars": 1}))
    for loaded in (jaxlogic.load(tmp_path / "m"), pickle.loads(pickle.dumps(book))):
        assert loaded._fitted.rows is None and loaded.fingerprint_ == book.fingerprint_
        assert (
            loaded.explain(X[:40], details=DETAILS).to_records()
            == book.explain(X[:40], details=DETAILS).to_records()
        )
        pd.testing.assert_frame_equal(loaded.book_, book.book_)
        assert loaded.evaluate(X, y) == book.evaluate(X, y)
        assert analysis.monitor(loaded, shifted) == analysis.monitor(book, shifted)
    assert not analysis.monitor(loaded, shifted).passed
    assert analysis.audit(loaded, X, y, training=True).passed
    assert not analysis.audit(loaded, X[1:], y[1:], training=True).passed
    assert loaded.fingerprint_ in analysis.report(loaded, X[:200], y[:200])
    assert loaded.recount(X[:700], y[:700]).book_.equals(book.recount(X[:700], y[:700]).book_)


def test_a_change_asks_for_the_rows_and_is_then_as_it_would_have_been(closed):
    book, X, y = closed
    loaded = pickle.loads(pickle.dumps(book))
    for change in (
        lambda m: m.steer(strike=2),
        lambda m: m.condense(5),
        lambda m: m.explain(X, details="precedents"),
    ):
        with pytest.raises(InputError, match=r"with_rows\(X, y\)"):
            change(loaded)
    for wrong, cause in (
        ((X[1:], y[1:]), "and these are"),
        ((X, y[::-1].to_numpy()), "another record"),
    ):
        with pytest.raises(InputError, match=cause):
            loaded.with_rows(*wrong)
    with pytest.raises(InputError, match="had no weights"):
        loaded.with_rows(X, y, sample_weight=np.arange(len(X)) + 1)
    whole = loaded.with_rows(X, y)
    assert (
        whole.fingerprint_ == book.fingerprint_
        and "precedents" not in loaded.explain(X[:1], details=True)[0].to_record()
    )
    ours, theirs = (
        model.steer(strike=2).explain(X).to_frame().rule_id
        for model in (whole, copy.deepcopy(book))
    )
    assert (ours == theirs).mean() > 0.97


def test_a_books_function_holds_no_rows_and_an_open_models_is_refused(model, test):
    book = pickle.loads(pickle.dumps(model.condense(10)))
    found = jax.export.deserialize(analysis.export_function(book)).call(
        *analysis.function_inputs(book, test[0])
    )
    assert found["rule_id"].tolist() == [e.rule_id for e in book.explain(test[0])]
    np.testing.assert_allclose(found["probabilities"], book.predict_proba(test[0]), rtol=1e-5)
    with pytest.raises(InputError, match="condense"):
        analysis.export_function(model)


def test_a_folder_with_rows_is_its_owners_alone_and_has_nothing_of_a_banned_column(
    model, train, tmp_path
):
    X, y = train
    banned = model.steer(ban="member")
    for name, saved in {"open": banned, "book": banned.condense(10)}.items():
        saved.save(tmp_path / name, with_rows=True)
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o700
        arrays = arrays_in(tmp_path / name)
        assert not arrays["atom_bits"][
            1 + np.flatnonzero([a.column == "member" for a in model.atoms_])
        ].any()
        assert not any(name.startswith("unseen") for name in arrays)
        # Neither the stored beliefs nor the order of the rows tells members from others of their class.
        rows = arrays["positions"][arrays["positions"] >= 0]
        np.testing.assert_allclose(
            arrays["beliefs"][arrays["positions"] >= 0], saved.backbone_proba(X)[rows], atol=1e-5
        )
        assert (np.diff(saved.backbone_proba(X)[rows, 1]) < -1e-5).sum() == 1
        loaded = jaxlogic.load(tmp_path / name)
        assert (
            loaded.fingerprint_ == saved.fingerprint_
            and analysis.audit(loaded, X, y, training=True).passed
        )
        np.testing.assert_array_equal(loaded.predict_proba(X), saved.predict_proba(X))
    assert len(loaded.steer(strike=1).book_) == len(loaded.book_) - 1


def test_the_commands_find_a_books_rows_again(tmp_path):
    X, y = customers(1500, 0)
    X.assign(churn=y).to_csv(data := tmp_path / "d.csv", index=False)
    run("train", data, "--target", "churn", "--max-rules", 10, "--out", tmp_path / "a")
    assert jaxlogic.load(tmp_path / "a")._fitted.rows is None
    run("steer", tmp_path / "a", "--strike", 1, "--out", tmp_path / "b")
    data = data.rename(tmp_path / "moved.csv")
    assert (
        "--training"
        in run("steer", tmp_path / "b", "--strike", 2, "--out", tmp_path / "c", code=2).err
    )
    run("condense", tmp_path / "b", "--max-rules", 5, "--training", data, "--out", tmp_path / "c")
    assert len(jaxlogic.load(tmp_path / "c").book_) == 5
    assert "The scorecard" in run("book", tmp_path / "c").out
