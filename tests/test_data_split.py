import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from withstand.data.dataset import Dataset
from withstand.data.reading import read_for_audit

STAGES = Path(__file__).parents[1] / "stages"
X = np.random.default_rng(0).random((40, 3), np.float32)
Y = np.arange(40) % 2


@pytest.fixture
def run_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arrays=None, **settings):
        if arrays:
            np.savez("own.npz", **arrays)
        Path("params.yaml").write_text(json.dumps({"data": {"path": "own.npz", **settings}}))
        runpy.run_path(str(STAGES / "split.py"), run_name="__main__")
        parts = [Dataset.load(f"data/split/{name}.npz") for name in ("train", "validation", "test")]
        return *parts, json.loads(Path("data/split/notes.json").read_text())

    return run


def test_the_digits_split_is_scikit_learns(run_split):
    runpy.run_path(str(STAGES / "digits.py"), run_name="__main__")
    train, validation, test, notes = run_split(path="data/digits.npz")
    x, y = load_digits(return_X_y=True)
    expected = train_test_split(x.reshape(-1, 1, 8, 8) / 16, y, test_size=0.25, stratify=y, random_state=42)
    for ours, theirs in zip((train.x, test.x, train.y, test.y), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert (len(validation), test.units, test.source, test.part) == (0, 16, "digits", "test")
    assert notes == {"warnings": [], "division": "random"}


def test_the_digits_are_known_by_content_and_not_by_name(tmp_path):
    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "mine.npz", x=x, y=y)
    np.savez(tmp_path / "digits.npz", x=16 - x, y=y)
    assert read_for_audit(tmp_path / "mine.npz", range=[0, 16]).source == "digits"
    assert read_for_audit(tmp_path / "digits.npz", range=[0, 16]).source == "user"


def test_validation_comes_out_of_the_training_part(run_split):
    whole, _, test, _ = run_split({"x": X, "y": Y})
    train, validation, same, _ = run_split(validation_fraction=0.2)
    assert same.fingerprint() == test.fingerprint()
    assert np.bincount(validation.y).tolist() == [3, 3]
    assert sorted([*train.x.tolist(), *validation.x.tolist()]) == sorted(whole.x.tolist())
    scored = run_split(validation_fraction=0.2, evaluate_on="validation")[2]
    assert (scored.part, scored.fingerprint()) == ("validation", validation.fingerprint())


def test_a_given_division_is_kept_and_shared_rows_are_reported(run_split):
    given = {"x_train": X[:30], "y_train": Y[:30], "x_test": X[30:], "y_test": Y[30:]}
    train, _, test, notes = run_split(given)
    np.testing.assert_array_equal(np.concatenate([train.x, test.x]), X)
    assert notes == {"warnings": [], "division": "given"}
    before = Path("data/split/train.npz").read_bytes()
    notes = run_split(given | {"x_test": X[28:38]})[3]
    assert notes["warnings"][0].startswith("2 of the 10 test examples also appear in the training part")
    assert Path("data/split/train.npz").read_bytes() == before


def test_a_given_validation_part_is_used(run_split):
    given = {"x_train": X[:20], "x_val": X[20:30], "x_test": X[30:], "y_train": Y[:20]}
    validation = run_split(given | {"y_val": Y[20:30], "y_test": Y[30:]}, validation_fraction=0.1)[1]
    np.testing.assert_array_equal(validation.x, X[20:30])


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (np.array(["ant", "bee"] * 19 + ["ant", "yak"]), {}, "one example only: class 'yak'"),
        (np.arange(40) % 20, {}, "too few for 20 classes"),
        (Y * 0, {}, "is of class '0'"),
        (Y, {"evaluate_on": "validation"}, "set validation_fraction"),
        (Y, {"test_fraction": 25}, "data.test_fraction"),
        (Y, {"range": 255}, "data.range: 255 is not a range"),
        (Y, {"shape": [2, 2]}, "data.shape [2, 2] is 4 values"),
        (Y, {"path": "absent.npz"}, "absent.npz does not exist"),
    ],
)
def test_what_cannot_be_split_is_named(run_split, capsys, y, settings, message):
    with pytest.raises(SystemExit, match="2"):
        run_split({"x": X, "y": y}, **settings)
    assert message in capsys.readouterr().err
    assert not Path("data/split").exists()
