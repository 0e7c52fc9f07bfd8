import numpy as np
import pytest

from tff_air.simulation import load_dataset

X = np.random.default_rng(0).normal(size=(10, 2))
Y = np.arange(10) % 2
TABLE = "Id,Client,a,Label,b\n" + "".join(
    f"{row},site {row % 3},{row / 2},{('cat', 'dog')[row % 2]},{-row}\n" for row in range(10)
)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "pets.csv").write_text(TABLE)
    return tmp_path / "pets.csv"


def test_columns_find_their_roles_and_row_numbers_are_no_input(table):
    data = load_dataset(table, scale=False)
    assert (data.name, data.features, data.classes) == ("pets", ("a", "b"), ("cat", "dog"))
    rows = -data.train["x"][:, 1].astype(int)
    assert data.train["y"].tolist() == list(rows % 2)
    assert data.clients.tolist() == [f"site {row % 3}" for row in rows]


def test_a_test_file_is_matched_by_name(table, tmp_path):
    (tmp_path / "test.csv").write_text("B;label;A\n7;dog;0,5\n")
    data = load_dataset(table, test_data=tmp_path / "test.csv", scale=False)
    assert (len(data), data.test["x"].tolist(), data.test["y"].tolist()) == (10, [[0.5, 7]], [1])


def test_a_text_input_is_refused_until_it_is_left_out(table):
    with pytest.raises(ValueError, match=r"row 2, column `Label`.*ignore_columns"):
        load_dataset(table, label_column="a")
    data = load_dataset(table, label_column="a", ignore_columns=["label"])
    assert (data.features, data.target, data.classes) == (("b",), "a", None)


@pytest.mark.parametrize("twin", ["Cat", "cat."])
def test_a_misspelt_label_does_not_become_a_class(table, twin):
    table.write_text(TABLE.replace("cat", twin, 1))
    with pytest.raises(ValueError, match="nearly the same"):
        load_dataset(table)


def test_a_real_table_without_a_header(shared_data):
    data = load_dataset(shared_data / "california" / "cal_housing.data", task="regression")
    assert (len(data) + len(data.test["y"]), data.input_shape) == (20_640, (8,))


@pytest.mark.parametrize(
    ("arrays", "num_train"),
    [
        ({"X": X, "y": Y}, 8),
        ({"x_train": X, "y_train": Y, "x_test": X[:3], "y_test": Y[:3]}, 10),
        ({"train_images": X, "train_labels": Y, "test_images": X, "test_labels": Y}, 10),
    ],
)
def test_archives_under_their_usual_names(tmp_path, arrays, num_train):
    np.savez(tmp_path / "a.npz", client_ids=Y, **arrays)
    data = load_dataset("a.npz", data_dir=tmp_path)
    assert len(data) == num_train
    assert data.clients.tolist() == data.train["y"].tolist()


@pytest.mark.parametrize("arrays", [{"a": X}, {"x": X, "y": Y, "x_test": X}])
def test_an_archive_without_its_arrays_is_refused(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=r"a\.npz must hold the arrays"):
        load_dataset(tmp_path / "a.npz")


def test_unknown_names_and_stray_options_are_refused():
    with pytest.raises(FileNotFoundError, match="digits, mnist"):
        load_dataset("mnsit")
    with pytest.raises(ValueError, match="`label_column` does not apply"):
        load_dataset("digits", label_column="y")


def write_labels(path, labels):
    path.write_text(
        "x,label\n" + "".join(f"{i},{label}\n" for i, label in enumerate(labels.split()))
    )
    return path


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ("007 7 12 7.0", None, ("007", "12", "7")),
        ("12E3 12000 5", None, ("12000", "12E3", "5")),
        ("1.1 1.10 2", "classification", ("1.1", "1.10", "2")),
        ("9007199254740992 9007199254740993", None, ("9007199254740992", "9007199254740993")),
        ("01 02 01", None, (1, 2)),
        ("1 +1 1.0 1.0e+00 -1", None, (-1, 1)),
        ("1.5 1.50 2", None, None),
    ],
)
def test_labels_merge_only_if_they_are_the_same_number(tmp_path, labels, task, classes):
    assert load_dataset(write_labels(tmp_path / "a.csv", labels), task=task).classes == classes


def test_identifiers_are_matched_across_files(tmp_path):
    test_path = write_labels(tmp_path / "test.csv", "007 12")
    data = load_dataset(write_labels(tmp_path / "a.csv", "007 7 12"), test_data=test_path)
    assert [data.classes[index] for index in data.test["y"]] == ["007", "12"]
    with pytest.raises(ValueError, match=r"'7' in .*b\.csv and '007' in .*test\.csv"):
        load_dataset(write_labels(tmp_path / "b.csv", "7 12"), test_data=test_path)


def test_incomplete_rows_are_dropped_on_request(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("client,x,note,label\nNA,1,,none\n,2,a,cat\nb,?,a,cat\nb,4,a,\nb,5,a,cat\n")
    options = {"ignore_columns": ["note"], "test_data": path, "scale": False}
    with pytest.raises(ValueError, match="row 4, column `x`: the value is missing"):
        load_dataset(path, **options)
    data = load_dataset(path, drop_incomplete_rows=True, **options)
    assert (data.train["x"].tolist(), data.clients.tolist()) == ([[1], [5]], ["NA", "b"])
    assert (data.test["x"].tolist(), data.classes) == ([[1], [2], [5]], ("cat", "none"))


def test_unrelated_arrays_are_not_test_data(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y, latest=Y, test_accuracy=0.5)
    assert len(load_dataset(tmp_path / "a.npz")) == 8


@pytest.mark.parametrize("name", ["Xtest", "test_imgs", "testX", "X"])
def test_arrays_that_may_be_data_are_not_ignored(tmp_path, name):
    np.savez(tmp_path / "a.npz", x=X, y=Y, **{name: X})
    with pytest.raises(ValueError, match=f"must hold .*'{name}'"):
        load_dataset(tmp_path / "a.npz")
