import json

import numpy as np
import pytest

import tff_air as air
from tff_air import analytics, privacy, radio
from tff_air.files import spreadsheets


def test_a_folder_holds_the_summary_table_and_plot(tmp_path):
    clients = [[1.0, np.nan], np.ma.masked_equal([2, -999, 6], -999), [], [], []]
    finding = air.studies.run_analytics(analytics.Mean(), clients, output_dir=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert (summary["value"], summary["rows"], summary["missing_cells"]) == (3, 3, 2)
    assert "left out: 2" in repr(finding)
    assert (tmp_path / "mean.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_words_stay_text(tmp_path):
    words = ["=1+1", r"$\x$"]
    air.studies.run_analytics(analytics.WordCounts(words), [words], output_dir=tmp_path)
    assert "'=1+1" in (tmp_path / "estimates.csv").read_text()
    assert spreadsheets.read(tmp_path / "estimates.csv")["word"].tolist() == words


@pytest.mark.slow
def test_a_private_run_releases_nothing_else_and_only_once(tmp_path):
    def run(name, clients, seed=None):
        factory = privacy.PrivateMeanFactory(radio.Channel(), privacy.Privacy(1, 1e-5, 5), 3, seed)
        statistic = analytics.Histogram(3, (0, 9))
        finding = air.studies.run_analytics(
            statistic, clients, factory, max_rows=4, output_dir=tmp_path / name
        )
        return finding.summary, (tmp_path / name / "settings.json").read_text()

    first, settings = run("a", [[1.0, np.nan], [2.0], [3.0]])
    second, same_settings = run("b", [[], [2.0] * 300, [70.0]])
    assert settings == same_settings
    differing = {name for name in first if first[name] != second[name]}
    assert differing <= {"value", "low", "high", "rows", "below", "above"}
    assert not first["privacy"]["is_simulation"]
    with pytest.raises(ValueError, match="spend the budget a second time"):
        run("a", [[1.0], [2.0], [3.0]])
    assert (tmp_path / "a" / "summary.json").exists()
    (tmp_path / "b" / "summary.json").unlink()
    with pytest.raises(ValueError, match=r"estimates\.csv holds a result"):
        run("b", [[1.0], [2.0], [3.0]])
