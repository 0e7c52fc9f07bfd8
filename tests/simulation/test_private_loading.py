"""On neighbouring data sets, loading gives identical public outputs or reports an exposure."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from tff_air.simulation import Dataset, load_dataset

X = np.random.default_rng(0).normal(size=(30, 2))
Y = np.arange(30) % 2
# Each takes the private table, and changes only the rows of the client `z`, which are last.
NEIGHBOURS = {
    "removed": lambda table: table[table.client != "z"],
    "resized": lambda table: pd.concat([table, *[table.tail(1)] * 50]),
    "relabelled": lambda table: table.assign(label=table.label.mask(table.client == "z", "1")),
    "extreme": lambda table: table.assign(a=table.a.mask(table.client == "z", "1e30")),
}


@pytest.fixture
def load_private(tmp_path):
    def load_private(change=lambda table: table, scale="test", labels=Y, **options):
        table = pd.DataFrame({"id": range(30), "a": X[:, 0], "b": X[:, 1], "label": labels})
        table[20:].to_csv(tmp_path / "public.csv", index=False)
        private = table[:20].astype(str).assign(client=np.repeat(list("wxyz"), 5))
        change(private).to_csv(tmp_path / "private.csv", index=False)
        return load_dataset(
            tmp_path / "private.csv", test_data=tmp_path / "public.csv", scale=scale, **options
        )

    return load_private


def get_public_outputs(dataset):
    """Returns everything but the rows of the client `z`."""
    outputs = vars(dataset).copy()
    is_other = outputs.pop("clients") != "z"
    outputs["train"] = {name: array[is_other] for name, array in dataset.train.items()}
    for name in "input_scaling", "target_scaling":
        outputs[name] = outputs[name] and vars(outputs[name])
    return outputs


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("labels", [Y, X.sum(axis=1)], ids=["classes", "regression"])
def test_neighbours_give_identical_outputs(load_private, neighbour, labels):
    expected, actual = (
        load_private(labels=labels),
        load_private(NEIGHBOURS[neighbour], labels=labels),
    )
    assert expected.exposures == ()
    np.testing.assert_equal(get_public_outputs(actual), get_public_outputs(expected))


@pytest.mark.parametrize("label", ["0.5", "2", "01", "1e30"])
@pytest.mark.parametrize("task", [None, "classification"])
def test_label_that_changes_the_task_or_classes_is_an_exposure(load_private, label, task):
    dataset = load_private(lambda table: table.assign(label=[*table.label[:-1], label]), task=task)
    assert ["task or classes" in exposure for exposure in dataset.exposures] == [True]


def test_explicit_regression_accepts_any_private_target(load_private):
    expected, actual = (
        load_private(
            lambda table, y=y: table.assign(label=[*table.label[:-1], y]), task="regression"
        )
        for y in ("1", "0.5")
    )
    assert actual.exposures == ()
    np.testing.assert_equal(get_public_outputs(actual), get_public_outputs(expected))


def test_repeated_private_id_that_becomes_an_input_is_an_exposure(load_private):
    assert load_private(scale=False).exposures == ()
    (exposure,) = load_private(NEIGHBOURS["resized"], scale=False).exposures
    assert "row identifiers" in exposure


def test_private_cell_does_not_choose_the_decimal_mark(load_private):
    with pytest.raises(ValueError, match="row 21, column `a`: '0,5' has another decimal mark"):
        load_private(lambda table: table.assign(a=["1.500"] * 19 + ["0,5"], b="1"))


def test_private_target_does_not_switch_multi_label_scaling():
    y = (X > 0).astype(float)
    changed = np.vstack([[0.5, 7], y[1:]])
    dataset = Dataset.from_arrays(X, changed, (X, y), scale="test")
    assert (dataset.target_scaling, dataset.exposures) == (None, ())


@pytest.mark.parametrize("scale", [False, "test"])
def test_automatic_split_is_an_exposure_that_copies_keep(scale):
    dataset = Dataset.from_arrays(X, Y, scale=scale)
    (exposure,) = dataclasses.replace(dataset, name="copy").exposures
    assert "public `test_data`" in exposure


def test_public_benchmark_has_no_exposure():
    assert load_dataset("digits", scale="test").exposures == ()


def test_automatic_split_keeps_the_field_values_that_stored_sweeps_fingerprint():
    dataset = Dataset.from_arrays(X, Y)
    values = [getattr(dataset, field.name) for field in dataclasses.fields(dataset)]
    assert values[3:] == [(0, 1), None, None, None, None, None, ()]
