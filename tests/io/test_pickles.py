import gzip
import pickle
import pickletools

import pytest

from jaxlogic import InputError, RuleClassifier
from tests.io.test_format import FIXTURES, NAMES, assert_kept, stored

RELEASE = FIXTURES / "release-0.1.0"


def released(name):
    return pickle.loads(gzip.decompress((RELEASE / f"{name}.pickle.gz").read_bytes()))


@pytest.mark.parametrize("name", NAMES)
def test_the_releases_pickles_give_their_old_outputs(name):
    (X, expected), model = stored(name), released(name)
    for again in (model, pickle.loads(pickle.dumps(model))):
        assert_kept(again.explain(X).to_records(), expected["records"])
        assert_kept(again.steering_, expected["steering"])


@pytest.mark.parametrize(
    ("version", "folder"), [("0.2.0", "format2"), ("0.3.0", "format3"), ("0.4.0", "format4")]
)
def test_the_pickles_of_later_releases(version, folder):
    packed = (FIXTURES / f"release-{version}" / "book.pickle.gz").read_bytes()
    model, (X, expected) = pickle.loads(gzip.decompress(packed)), stored("book", folder)
    assert_kept(model.explain(X, details=True).to_records(), expected["records"])


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_names_no_internal_module(name):
    operations = pickletools.genops(pickle.dumps(released(name), protocol=2))
    imported = {named.split()[0] for op, named, _ in operations if op.name == "GLOBAL"}
    assert {module for module in imported if module.startswith("jaxlogic")} == {"jaxlogic"}


def test_a_pickle_of_a_later_format_asks_for_an_upgrade(model):
    state = model.__getstate__()
    state["_saved"]["manifest"]["format"] = 99
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        RuleClassifier().__setstate__(state)
