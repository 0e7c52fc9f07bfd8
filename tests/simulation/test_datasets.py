import numpy as np
import pytest

from tff_air.simulation import Dataset

X = np.random.default_rng(0).normal(50, 3, size=(100, 2))
Y = np.arange(100) % 3


def test_the_split_is_disjoint_and_keeps_rows_together():
    rows = np.arange(100)
    data = Dataset.from_arrays(rows, rows + 0.5, clients=rows * 2)
    train, test = data.train["x"][:, 0], data.test["x"][:, 0]
    assert (len(test), sorted([*train, *test])) == (20, list(rows))
    np.testing.assert_array_equal(data.train["y"][:, 0], train + 0.5)
    np.testing.assert_array_equal(data.clients, train * 2)


def test_scaling_is_learned_from_the_training_rows_alone():
    x = np.column_stack([X, np.full(100, 0.1), 1.7e9 + np.arange(100)])
    data = Dataset.from_arrays(x, Y, (x[:5] + 30, Y[:5]), scale=True)
    np.testing.assert_allclose(data.train["x"].mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(data.train["x"].std(axis=0), [1, 1, 0, 1], atol=1e-5)
    assert data.test["x"][:, 0].min() > 5


def test_pixels_are_divided_by_their_range():
    pixels = np.zeros((100, 784))
    pixels[0, :2] = 255, 51
    data = Dataset.from_arrays(pixels, Y, (pixels, Y), scale=True)
    np.testing.assert_allclose(data.train["x"][0, :3], [1, 0.2, 0])


def test_unscaled_integers_stay_integers_for_an_embedding():
    assert Dataset.from_arrays(Y, Y).train["x"].dtype == Y.dtype


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (Y * 2 - 1, (-1, 1, 3)),
        (Y.astype(float)[:, None], (0, 1, 2)),
        (np.eye(3)[Y], (0, 1, 2)),
        (np.array(["a", "b", "c"], object)[Y], ("a", "b", "c")),
    ],
)
def test_labels_become_indices(y, classes):
    data = Dataset.from_arrays(X, y, (X, y))
    assert (data.classes, data.train["y"].tolist()) == (classes, Y.tolist())


def test_fractions_are_a_regression():
    data = Dataset.from_arrays(X, X)
    assert (data.classes, data.num_outputs) == (None, 2)


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (X, Y[1:], {}, "one row for each example"),
        (X[:0], Y[:0], {}, "one row for each example"),
        (np.where(np.arange(100)[:, None] == 7, np.nan, X), Y, {}, r"x\[7\] holds NaN"),
        (X * 1e300, Y, {}, "too large"),
        (X.astype(str), Y, {}, "real numbers"),
        (X, Y * 0, {}, "found 1"),
        (X, np.arange(100) * 7, {}, "Set `task`"),
        (X, Y.astype(str), {"task": "regression"}, "numeric targets"),
        (X, Y, {"test": (X[:, :1], Y)}, "must be like the training x"),
        (X, Y, {"clients": [1]}, "`clients`"),
    ],
)
def test_bad_arrays_are_refused(x, y, options, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset.from_arrays(x, y, **options)


def test_the_description_follows_the_content_and_not_the_name():
    changed = X.copy()
    changed[3, 1] += 1
    same, renamed, other = (
        Dataset.from_arrays(x, Y, name=name).describe()
        for x, name in [(X, "a"), (X, "b"), (changed, "a")]
    )
    assert same == renamed != other


def test_a_checksum_follows_the_arrays_until_they_are_frozen():
    data = Dataset.from_arrays(np.arange(20.0), np.arange(20) % 2)
    before = data.describe()
    data.train["x"][0] += 1
    after = data.describe()
    assert before != after == data.freeze().describe()
    with pytest.raises(ValueError, match="read-only"):
        data.train["x"][0] += 1


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize("dtype", [bool, np.int32, np.float64])
def test_multi_label_targets_are_not_standardized(task, dtype):
    y = (X > 50).astype(dtype)
    data = Dataset.from_arrays(X, y, (X, y), task=task, scale=True)
    assert (data.classes, data.target_scaling) == (None, None)
    np.testing.assert_array_equal(data.train["y"], y.astype(np.float32), strict=True)


@pytest.mark.parametrize("dtype", [bytes, object])
def test_byte_string_labels_are_decoded_as_utf8(dtype):
    y = np.array(["thé".encode(), "茶".encode(), b"tea"], dtype)[Y]
    assert Dataset.from_arrays(X, y).classes == ("tea", "thé", "茶")
