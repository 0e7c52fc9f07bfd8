import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air.rules import Condition, Feature, Rule, RuleModel
from tff_air.simulation import Trace, generate_trace, quality, read_trace, read_traces

TRACE = """Timestamp,Speed,CellID,NetworkMode,RSRP,RSRQ,SNR,CQI,DL_bitrate,State
2020.02.14_23.59.58,10,3,LTE,-80,-12,10.0,8,1000,D
2020.02.14_23.59.58,20,3,LTE,-90,-12,-,8,3000,D
2020.02.15_00.00.01,20,-,5G,-200,-,-,-,500,D
2020.02.15_00.00.02,20,4,5G,-70,-9,3.5,15,0,D
"""
DRIVE = generate_trace(0, 200)


@pytest.mark.parametrize("is_iso", [False, True])
def test_a_file_is_read_second_by_second(tmp_path, is_iso):
    iso = re.sub(r"2020\.02\.(..)_(..)\.(..)\.", r"2020-02-\1 \2:\3:", TRACE)
    (tmp_path / "a.csv").write_text(iso if is_iso else TRACE)
    table = read_trace(tmp_path / "a.csv").table
    assert table.index.tolist() == [0, 3, 4]
    expected = [
        [2, -85, -12, 10, 8, 15, 0, 0],
        [0.5, np.nan, np.nan, np.nan, np.nan, 20, 1, 0],
        [0, -70, -9, 3.5, 15, 20, 1, 1],
    ]
    np.testing.assert_array_equal(table, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2020.02.15_00.00.01", "soon", "row 4, column `Timestamp`: a time must be written"),
        ("15_00.00.02", "14_00.00.02", "row 5, column `Timestamp`: the time goes backward"),
        (",500,", ",-500,", "row 4, column `DL_bitrate`: a bit rate cannot be negative"),
        ("-70", "bad", "row 5, column `RSRP`: 'bad' is not a number"),
        ("CQI", "other", "no column `CQI`"),
    ],
)
def test_faults_are_named_also_inside_an_archive(tmp_path, old, new, message):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", TRACE.replace(old, new))
    with pytest.raises(ValueError, match=rf"all\.zip/a\.csv.*{message}"):
        read_traces(tmp_path / "all.zip")


def test_an_archive_tells_which_traces_a_player_paced(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in "Download/Static/a.csv", "Netflix/Static/show/b.csv":
            archive.writestr(name, TRACE)
        archive.writestr("__MACOSX/Download/._a.csv", b"\0\5")
    assert [trace.is_paced for trace in read_traces(tmp_path / "all.zip")] == [False, True]
    (tmp_path / "all.zip").write_text(TRACE)
    with pytest.raises(ValueError, match=r"all\.zip is not a whole zip archive"):
        read_traces(tmp_path / "all.zip")


def test_cell_ids_of_equal_numeric_value_are_distinct(tmp_path):
    text = TRACE.replace(",3,LTE", ",1E3,LTE").replace(",4,5G", ",1000,5G")
    (tmp_path / "a.csv").write_text(text.replace(",-,5G", ",,5G"))
    assert read_trace(tmp_path / "a.csv").table["handovers"].tolist() == [0, 0, 1]


def test_archive_includes_every_table_and_may_drop_incomplete_rows(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", TRACE)
        archive.writestr("b.tsv", TRACE.replace(",", "\t"))
    traces = read_traces(tmp_path / "all.zip", drop_incomplete_rows=True)
    assert [trace.table["throughput_mbps"].tolist() for trace in traces] == [[1, 0], [1, 0]]


def test_generated_drives_repeat_and_are_plausible():
    pd.testing.assert_frame_equal(generate_trace(0, 200).table, DRIVE.table)
    tables = pd.concat(generate_trace(seed).table for seed in range(4))
    assert tables["throughput_mbps"].corr(tables["snr_db"]) > 0.4
    assert -105 < tables["rsrp_dbm"].median() < -75
    assert 0.005 < tables["handovers"].mean() < 0.05
    assert 0.03 < np.mean(quality.make_windows(generate_trace(2)).y < quality.DROP_LEVEL) < 0.4


def test_windows_by_hand():
    windows, table = quality.make_windows(DRIVE), DRIVE.table
    assert (windows.times[0], windows.times[-1]) == (9, 194)
    rates = table["throughput_mbps"].to_numpy()

    def level(mbps):
        return np.interp(np.log(mbps), np.log([0.5, 25]), [1, 5])

    for second, row, target in zip(windows.times, windows.x, windows.y, strict=True):
        x, past = dict(zip(windows.feature_names, row, strict=True)), table[second - 9 : second + 1]
        expected = {
            "quality_now": level(rates[second - 2 : second + 1].mean()),
            "worst_quality": level(past["throughput_mbps"].min()),
            "snr_change_db": past["snr_db"][-3:].mean() - past["snr_db"].mean(),
            "handovers": past["handovers"].sum(),
        }
        assert {name: x[name] for name in expected} == pytest.approx(expected, abs=1e-6)
        assert target == pytest.approx(level(rates[second + 3 : second + 6].mean()), abs=1e-6)


@given(st.integers(30, 150), st.integers(3, 9), st.sampled_from(["throughput", "cqi"]))
@settings(max_examples=12, derandomize=True, deadline=None)
def test_features_are_of_the_past_and_targets_of_the_future(second, horizon, measure):
    rng, forecast = np.random.default_rng(second), quality.Forecast(10, horizon, measure)
    is_kept = (rng.random(200) < 0.9) | np.isin(np.arange(200), [second, second + horizon])
    own, other = DRIVE.table[is_kept], generate_trace(1, 200).table[is_kept]

    def example(past, future):
        windows = forecast.windows(
            Trace("", pd.concat([past.loc[:second], future.loc[second + 1 :]]))
        )
        [at] = np.flatnonzero(windows.times == second)
        return windows.x[at].tolist(), windows.y[at]

    assert example(own, other)[0] == example(own, own)[0] != example(other, own)[0]
    assert example(other, own)[1] == pytest.approx(example(own, own)[1], abs=2e-6)


def test_no_window_spans_a_gap_and_short_traces_have_none():
    index = np.append(np.arange(100), 10**8 + np.arange(100))
    times = quality.make_windows(Trace("", DRIVE.table.set_axis(index))).times
    assert times.tolist() == [*range(9, 95), *range(10**8 + 4, 10**8 + 95)]
    for length in 0, 1, 14:
        assert quality.make_windows(Trace("", DRIVE.table[:length])).x.shape == (0, 15)


def test_root_causes_count_both_the_line_and_the_change_of_rule():
    snr = Feature("snr_db", (0.0, 10.0), 10.0, (-50.0, 50.0))
    others = [Feature(name, (0.0, 1.0), 0.0, (0.0, 9.0)) for name in ("handovers", "on_5g")]
    high = Rule((Condition(0, 1, 1),), 4.0, (0.0, 0.0, 0.0), 0.5, 0.5)
    low = Rule((Condition(0, 0, 0),), 3.0, (0.1, -0.5, 0.2), 0.5, 0.5)
    model = RuleModel((snr, *others), "quality", (high, low), "minimum")
    causes = quality.root_causes(model, [0, 1, 1])
    assert [(c.feature, round(c.effect, 9)) for c in causes] == [
        ("snr_db", -2),
        ("handovers", -0.5),
    ]
    assert str(causes[0]) == "signal-to-noise ratio (dB) is 0, usually 10: -2.00"
    assert quality.root_causes(model, [9, 0, 0]) == []
