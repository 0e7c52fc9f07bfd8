import pytest
from absl import app, flags

from tff_air.computations import flag_grids


@pytest.fixture(autouse=True)
def toy_flags(monkeypatch):
    values = flags.FlagValues()
    flags.DEFINE_integer("count", 1, "A count.", lower_bound=-5, flag_values=values)
    flags.DEFINE_float("rate", 1, "A rate.", flag_values=values)
    flags.DEFINE_string("path", None, "A path.", flag_values=values)
    flags.DEFINE_enum("mark", None, [".", ","], "A mark.", flag_values=values)
    flags.DEFINE_list("columns", None, "Columns.", flag_values=values)
    flags.DEFINE_bool("noisy", False, "Noise.", flag_values=values)
    monkeypatch.setattr(flags, "FLAGS", values)


def grid(line, together=()):
    axes = flag_grids.read_axes(list(flag_grids.read_flags(line.split())))
    return flag_grids.as_grid(axes, together)


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("--count=-1..1,7", [-1, 0, 1, 7]),
        ("--count -2 -count=unset", [-2, "unset"]),
        ("--rate=1e-3,0.001,1..2", [0.001, 1, 2]),
        (r"--path=I\,Q,1..2,a=b", ["I,Q", "1..2", "a=b"]),
        ("--mark=, --mark=.", [",", "."]),
        ("--columns=a,b --columns=c --columns=", ["a,b", "c", ""]),
        ("--noisy --nonoisy", [True, False]),
        ("--noisy=false,true", [False, True]),
    ],
)
def test_a_flags_values(line, labels):
    (found,) = grid(line)
    assert [list(values) for values in found.values()] == [labels]


def test_flags_that_go_together_are_paired():
    assert grid("--count=1,1 --rate=3,unset --path=a,b", ["count", "rate"]) == [
        {"count": {1: "1"}, "rate": {3.0: "3.0"}, "path": {"a": "a", "b": "b"}},
        {"count": {1: "1"}, "rate": {"unset": None}, "path": {"a": "a", "b": "b"}},
    ]
    with pytest.raises(app.UsageError, match="--count has 2, --rate has 1"):
        grid("--count=1,2 --rate=3", ["count", "rate"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--cuont=1", "cuont"),
        ("--nocount", "nocount"),
        ("--count=1 2", "'2'"),
        ("--count --noisy", "Missing value"),
        ("--count=1,x", "--count=x"),
        ("--count=-6..0", "--count=-6"),
        ("--count=4..0", "count up"),
        ("--count=0..99999999999", "at most"),
        ("--path=a,,b", "empty value"),
    ],
)
def test_a_mistake_is_named(line, cause):
    with pytest.raises((app.UsageError, flags.Error), match=cause):
        grid(line)
