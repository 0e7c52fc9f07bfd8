import numpy as np
import pytest

from tff_air.simulation import load_stream


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "s.csv").write_text(text.replace(" | ", "\n"), "utf-8")
        return load_stream(tmp_path / "s.csv", **options)

    return load


def test_each_row_is_dealt_once_and_in_its_own_round(load):
    rows = " | ".join(f"{row},{'ab'[row // 4 % 2]}" for row in range(14))
    stream = load(f"heat,label | {rows}", num_clients=3, examples_per_round=2)
    batches = list(stream.batches(0))
    assert (stream.rounds, stream.features, stream.classes) == (3, ("heat",), ("a", "b"))
    assert [sorted(b.x[:, 0]) for b in batches] == [[*range(6)], [*range(6, 12)], [12, 13]]
    assert batches[1].sizes.tolist() == [2, 2, 2]
    assert not np.array_equal(batches[0].x, next(stream.batches(1)).x)
    assert stream.no_change_accuracy() == pytest.approx([4 / 6, 5 / 6, 1 / 2])


@pytest.mark.parametrize(
    "text",
    [
        "heat,label | 1,a | 2,b | 3,a",
        "Readings |  | Heat;Label | 1,0;a |  | 2,0;b | 3,0;a",
        "timestamp,heat,label | 30,3,a | 10,1,a | 20,2,b",
        "time,heat,label | 30,3,a | 20,2,b | 10,1,a",
        "date,heat,label | 2024-02-01,3,a | 2024-01-02,1,a | 2024-01-03,2,b",
        "Date,heat,label | 01.02.2024,3,a | 02.01.2024,1,a | 13.01.2024,2,b",
        "date,heat,label | 02/01/2024,1,a | 03/01/2024,2,b | 01/02/2024,3,a",
        "date,heat,label | 2 Jan 2024,1,a | 1 Feb 2024,3,a | 3 Jan 2024,2,b",
        "date,time,heat,label | 2024-01-02,01:00,3,a | 2024-01-01,23:00,2,b | 2024-01-01,09:00,1,a",
    ],
)
def test_rows_are_put_in_time_order_however_they_are_saved(load, text):
    stream = load(text)
    assert (stream.x.tolist(), stream.y.tolist()) == ([[1], [2], [3]], [0, 1, 0])


def test_clients_that_are_listed_one_after_another_run_side_by_side(load):
    stream = load("client,x,label | b,1,0 | b,2,0 | b,3,1 | b,4,1 | a,5,0 | a,6,1")
    assert (stream.x[:, 0].tolist(), stream.num_clients) == ([1, 5, 2, 3, 6, 4], 2)
    assert [batch.sizes.tolist() for batch in stream.batches(0)] == [[1, 1], [0, 2], [1, 1]]
    assert stream.no_change_accuracy().tolist() == [0, 0.5, 0.5]
    mixed = load("client,x,label | b,1,0 | a,2,0 | b,3,1 | b,4,1 | a,5,0")
    assert mixed.x[:, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,label | 1,a | ,b", {}, "row 3, column `x`: the value is missing"),
        ("x,y | 1,0.5 | 2,0.7", {}, "`label_column`"),
        ("date,x,label | 2024-01-01,1,a | soon,2,b", {}, "row 3, column `date`: 'soon'"),
        (
            "date,x,label | 02/03/2024,1,a | 01/04/2024,2,b | 04/05/2024,3,a | 03/01/2024,4,b",
            {},
            "its day or its month",
        ),
        ("time,x,label | 22,1,a | 23,2,b | 0,3,a", {}, "goes both up and down"),
        ("client,x,label | a,1,a | b,2,b", {"num_clients": 5}, "names 2 clients"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(load, text, options, message):
    with pytest.raises(ValueError, match=f"s.csv.*{message}"):
        load(text, **options)


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="`data_dir`"):
        load_stream("elec2", data_dir=tmp_path)
    with pytest.raises(FileNotFoundError, match="elec2, gas_drift or a file"):
        load_stream("elec3")
    with pytest.raises(ValueError, match="`label_column` does not apply"):
        load_stream("gas_drift", label_column="gas")
    (tmp_path / "batch1.dat").write_text("1 1:0.5 two")
    with pytest.raises(ValueError, match=r"batch1\.dat"):
        load_stream("gas_drift", data_dir=tmp_path)


def test_gas_batches_come_in_the_order_of_their_numbers(tmp_path):
    for number in 10, 2:
        (tmp_path / f"batch{number}.dat").write_text(f"{number} 1:{number} 128:-1\n")
    stream = load_stream("gas_drift", data_dir=tmp_path)
    assert stream.x[:, [0, -1]].tolist() == [[2, -1], [10, -1]]
    assert (stream.classes, stream.features[0]) == ((2, 10), "x1")


def test_the_public_streams(shared_data):
    elec2 = load_stream("elec2", data_dir=shared_data / "elec2")
    assert (elec2.x.shape, elec2.rounds) == ((45_312, 6), 91)
    labels = np.loadtxt(shared_data / "elec2" / "elec.csv", delimiter=",", skiprows=1, usecols=-1)
    sizes = [len(batch) for batch in elec2.batches(0)]
    repeats = np.sum(labels[1:] == labels[:-1])
    assert elec2.no_change_accuracy() @ sizes == pytest.approx(repeats)
    gas = load_stream(shared_data / "gas_drift")
    assert (gas.x.shape, gas.classes) == ((6697, 128), (1, 2, 3, 4, 5, 6))


def test_incomplete_rows_are_dropped_before_sorting(load):
    text = "timestamp,heat,label | 30,3,a | ,9,a | 15,,b | 10,1,a | 20,2,b"
    assert load(text, drop_incomplete_rows=True).x[:, 0].tolist() == [1, 2, 3]
