import json
import shutil
import threading

import numpy as np
import pytest

from jaxlogic import InputError, RuleClassifier, load
from jaxlogic.files import atomic
from jaxlogic.io import folder as storage


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    model.save(folder)
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_a_loaded_model_is_the_same_model(model, test, saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    loaded = RuleClassifier.load("model")
    assert loaded.explain(test[0]).to_records() == model.explain(test[0]).to_records()
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize("can_swap", [True, False])
def test_saving_again_replaces_the_model_and_leaves_no_litter(model, saved, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(atomic, "_exchange", lambda first, second: False)
    model.save(saved)
    assert [path.name for path in saved.parent.iterdir()] == ["model"]
    assert load(saved).beta_ == model.beta_


def test_a_save_stopped_between_its_renames_still_opens(model, saved):
    saved.rename(atomic.previous_folder(saved))
    assert load(saved).beta_ == model.beta_


@pytest.mark.slow
def test_a_load_during_saves_gives_one_model_whole(model, test, saved):
    models = [model, model.steer(ban="age")]
    answers = [each.backbone_proba(test[0]) for each in models]
    writer = threading.Thread(target=lambda: [models[n % 2].save(saved) for n in range(1, 16)])
    writer.start()
    loaded = [load(saved)]
    while writer.is_alive():
        loaded.append(load(saved))
    for each in loaded:
        banned = len(each.steering_["banned"])
        np.testing.assert_array_equal(each.backbone_proba(test[0]), answers[banned])


def test_a_failed_save_leaves_the_old_model_whole(model, saved, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError(28, "No space left on device")

    before = contents(saved.parent)
    monkeypatch.setattr(storage.np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert contents(saved.parent) == before


def test_other_files_are_never_replaced(model, saved):
    (saved / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.txt"):
        model.save(saved)
    with pytest.raises(InputError, match="is a file"):
        model.save(saved / "thesis.txt")
    assert (saved / "thesis.txt").read_text() == "mine"
    assert load(saved).beta_ == model.beta_


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 7]), None]
)
def test_any_damaged_file_is_refused_by_name(saved, harm):
    for name, data in contents(saved).items():
        (saved / name).write_bytes(harm(data)) if harm else (saved / name).unlink()
        with pytest.raises(InputError, match=name.name):
            load(saved)
        (saved / name).write_bytes(data)


def edit_manifest(folder, reseal, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    seal = manifest.pop("sha256")
    change(manifest)
    manifest["sha256"] = storage._seal(manifest) if reseal else seal
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("reseal", "change", "cause"),
    [
        (False, lambda m: m.update(format=99), "format 99.*Upgrade"),
        (False, lambda m: m["atoms"][0].update(value=0), "altered"),
        (
            True,
            lambda m: m["files"].update({"../secret": {"bytes": 1, "sha256": ""}}),
            "lacks the file",
        ),
        (True, lambda m: m["settings"]["generator"].update(width=7), "does not describe"),
        (True, lambda m: m.pop("schema"), "does not describe"),
    ],
)
def test_an_edited_manifest_is_refused(saved, reseal, change, cause):
    (saved.parent / "secret").write_text("x")
    edit_manifest(saved, reseal, change)
    with pytest.raises(InputError, match=cause):
        load(saved)


def test_a_link_out_of_the_folder_is_refused(saved):
    outside = (saved / "rows" / "targets.npy").rename(saved.parent / "targets.npy")
    (saved / "rows" / "targets.npy").symlink_to(outside)
    with pytest.raises(InputError, match="link"):
        load(saved)
