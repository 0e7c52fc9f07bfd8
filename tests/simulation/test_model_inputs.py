import numpy as np
import pytest
import tensorflow as tf

from tff_air.simulation import Dataset, Scaling, load_dataset

GENERATOR = np.random.default_rng(0)
Y = np.arange(20) % 2
INPUTS = {
    "tokens": GENERATOR.integers(2**24 - 100, 2**24, (20, 70)),
    "signal": GENERATOR.normal(50, 3, (20, 4, 2)).astype(np.float32),
    "age": GENERATOR.integers(0, 90, 20).astype(np.float64),
    "image": GENERATOR.integers(0, 256, (20, 8, 8), dtype=np.uint8),
    "mask": GENERATOR.random((20, 3)) > 0.5,
}


@pytest.mark.parametrize("x", [INPUTS, list(INPUTS.values()), tuple(INPUTS.values())])
def test_split_inputs_restores_structure_shapes_dtypes_and_values(x):
    dataset = Dataset.from_arrays(x, Y, (x, Y))
    matrix = dataset.train["x"]
    assert (matrix.dtype, matrix.shape) == (np.float32, (20, 146))
    traced = tf.function(dataset.split_inputs, input_signature=[tf.TensorSpec((None, 146))])
    for actual in dataset.split_inputs(matrix), traced(matrix):
        assert type(actual) is type(x)
        for array, expected, spec in zip(
            *map(tf.nest.flatten, (actual, x, dataset.input_specs)), strict=True
        ):
            np.testing.assert_array_equal(array, expected, strict=True)
            assert spec == tf.TensorSpec((None, *expected.shape[1:]), expected.dtype)


@pytest.mark.parametrize("row_length", [3, 20])
def test_list_of_rows_is_a_single_input(row_length):
    x = GENERATOR.normal(size=(20, row_length)).astype(np.float32)
    dataset = Dataset.from_arrays(list(x), Y, (list(x), Y))
    np.testing.assert_array_equal(dataset.split_inputs(dataset.train["x"]), x)
    assert dataset.input_specs == tf.TensorSpec((None, row_length))
    assert "inputs" not in dataset.describe()


def test_each_input_is_scaled_by_itself_and_ids_are_not():
    dataset = Dataset.from_arrays(INPUTS, Y, (INPUTS, Y), scale=True)
    inputs = dataset.split_inputs(dataset.train["x"])
    np.testing.assert_array_equal(inputs["tokens"], INPUTS["tokens"])
    np.testing.assert_allclose(inputs["image"], INPUTS["image"] / 255, 1e-6)
    np.testing.assert_allclose(inputs["signal"].std(axis=(0, 1)), 1, 1e-4)
    np.testing.assert_allclose([inputs["age"].mean(), inputs["age"].std()], [0, 1], atol=1e-5)


def test_description_distinguishes_layouts_of_the_same_matrix():
    x = INPUTS["signal"].reshape(20, 8)
    first, second = (Dataset.from_arrays([x[:, :n], x[:, n:]], Y).describe() for n in (2, 3))
    assert first["sha256"] == second["sha256"]
    assert first != second


@pytest.mark.parametrize(
    ("x", "test_x", "message"),
    [
        ({"a": Y, "b": Y + 2**24}, None, r"x\['b'\] has integers beyond"),
        ({"a": Y, "b": Y[1:]}, None, r"x\['b'\] must have one row"),
        ([Y, Y[1:]], None, r"x\[1\] must have one row"),
        ({"a": Y.astype(str)}, None, "real numbers"),
        ({}, None, "at least one input"),
        ({"a": Y, "b": Y}, {"a": Y}, r"test x must be a dict of the inputs \['a', 'b'\]"),
        ({"a": Y, "b": Y}, {"a": Y, "b": Y + 0.5}, "training data's dtype"),
    ],
)
def test_invalid_inputs_are_named(x, test_x, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_arrays(x, Y, test_x and (test_x, Y))


def test_archive_may_have_named_inputs(tmp_path):
    arrays = {
        "x_train_word_ids": Y,
        "x_age_train": Y / 2,
        "x_test_age": Y / 4,
        "x_test_word_ids": Y,
    }
    np.savez(tmp_path / "a.npz", y_train=Y, y_test=Y, **arrays)
    dataset = load_dataset(tmp_path / "a.npz", scale=False)
    np.testing.assert_equal(dataset.split_inputs(dataset.test["x"]), {"word_ids": Y, "age": Y / 4})


@pytest.mark.parametrize("vocabulary_size", [10, 256, 30_000, 10**6])
@pytest.mark.parametrize("length", [5, 64])
@pytest.mark.parametrize("scale", [True, "test", Scaling(3, 7)])
def test_unscale_inputs_restores_token_ids_exactly(vocabulary_size, length, scale):
    ids = np.random.default_rng(0).integers(0, vocabulary_size, (20, length))
    ids[0] = 0
    dataset = Dataset.from_arrays(ids, Y, (ids[:8], Y[:8]), scale=scale).unscale_inputs()
    assert dataset.input_scaling is None
    np.testing.assert_array_equal(dataset.train["x"], ids)
    np.testing.assert_array_equal(dataset.test["x"], ids[:8])
