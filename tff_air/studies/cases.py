"""Runs a study's cases in turn, and keeps the finished ones in case it is stopped."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from tff_air.files import spreadsheets
from tff_air.simulation import descriptions, migrations, results

Settings = Mapping[str, Any]
Run = Callable[..., pd.DataFrame]


def run_all(
    name: str,
    run: Run,
    cases: Sequence[Settings],
    settings: Settings,
    kept_in: Path | None,
    progress: bool,
) -> pd.DataFrame:
    """Joins the tables `run(**case)`, each with its case as the first columns.

    A table that `kept_in` holds for the same name, case and settings is read, and not made. So
    `settings` must hold all else that decides a run's numbers.
    """
    tables = []
    for case in tqdm(cases, name, unit="run", disable=not progress):
        table = run(**case) if kept_in is None else _kept(name, run, case, settings, kept_in)
        tables.append(table.assign(**case)[list(dict.fromkeys([*case, *table.columns]))])
    return pd.concat(tables, ignore_index=True)


def _kept(name: str, run: Run, case: Settings, settings: Settings, kept_in: Path) -> pd.DataFrame:
    identity = descriptions.describe({"case": case, "settings": settings})
    path = kept_in / f"{name}-{descriptions.digest(identity)[:12]}"
    stored_path = migrations.find_version_1_directory(path, identity, digest_length=12)
    with results.open_results(stored_path, identity) as folder:
        is_finished = (folder.path / results.SUMMARY).exists()
        # A migrated case is begun again so that its settings gain their fingerprints.
        if not is_finished or stored_path != path:
            folder.begin({})
            if not is_finished:
                folder.save_table("table", run(**case))
            folder.finish({})
        return spreadsheets.read(folder.path / "table.csv")
