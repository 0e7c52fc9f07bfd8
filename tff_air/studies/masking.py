"""What channel errors and imperfect inversion do to masks, beside the unmasked analog uplink."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from tff_air import aggregators, files, privacy, radio, runtime
from tff_air.radio import checks
from tff_air.simulation import plots, results, streams
from tff_air.studies import sending

ANALOG, UNCHECKED, CHECKED = "analog, no masks", "masks, sent once", "masks, checked and repeated"
# Each axis's label, and its usual values.
AXES: dict[str, tuple[str, Sequence[float]]] = {
    "snr_db": ("SNR (dB)", [-10, 0, 5, 10, 15, 20]),
    "alpha": ("Tail index α", [0.8, 1.1, 1.3, 1.5, 1.8, 2]),
    "estimation_error": ("Estimation error", [1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 1e-1]),
    "phase_error_radians": ("Phase error (radians)", [0.003, 0.01, 0.03, 0.05, 0.1, 0.3]),
}
MAX_TRIALS, MAX_ENTRIES = 10**6, 2**28
_ALPHA_SCALE = 3e-3  # of the interference on that axis, if the channel has none
_ROWS = {
    "wrong_entries": "Share of released\nentries that are wrong",
    "error_median": "Relative error\n(median, 10% to 90%)",
    "abandoned_rounds": "Share of rounds\nabandoned",
    "channel_uses": "Channel uses\nfor an entry",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MaskErrors:
    """What `measure_masking` found.

    Attributes:
      table: A row for each axis, value and uplink. `wrong_entries` is the share of released masked
        sums that differ from the true one. A round's error is its distance from the mean, over the
        mean's norm. `refused` says that the factory refuses this point unless told otherwise.
    """

    table: pd.DataFrame

    def __repr__(self) -> str:
        shown = self.table.set_index(["axis", "value", "uplink"])[[*_ROWS, "refused"]]
        return shown.to_string(float_format="{:.3g}".format, na_rep="-")

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds: the table's rows."""
        table = self.table.astype(object)
        return {"points": table.where(table.notna(), None).to_dict("records")}

    def plot(self) -> plots.Figure:
        """A column for each axis. Hollow markers are settings that the factories refuse."""
        panels = self.table.groupby("axis", sort=False)
        figure = plots.Figure(figsize=(2.2 + 2.8 * max(len(panels), 2), 8.4), layout="constrained")
        grid = figure.subplots(len(_ROWS), len(panels), sharex="col", sharey="row", squeeze=False)
        for column, (axis, points) in zip(grid.T, panels, strict=True):
            for index, (name, rows) in enumerate(points.groupby("uplink", sort=False)):
                rows, style = rows.set_index("value").sort_index(), plots.line_style(index)
                for axes, measure in zip(column, _ROWS, strict=True):
                    axes.plot(rows[measure], label=name, ms=5, **style)
                    axes.plot(rows[measure][rows["refused"]], ls="", ms=5, mfc="white", **style)
                    plots.tidy(axes)
                band = rows.index, rows["error_q10"], rows["error_q90"]
                column[1].fill_between(*band, color=style["color"], alpha=0.15, lw=0)
            column[-1].set_xlabel(AXES[axis][0])
            if axis not in ("snr_db", "alpha") and points["value"].min() > 0:
                column[-1].set_xscale("log")
        for axes, label in zip(grid[:, 0], _ROWS.values(), strict=True):
            axes.set_ylabel(label)
        wrong, error, abandoned, uses = grid[:, 0]
        wrong.set_yscale("symlog", linthresh=1e-4, linscale=0.6)
        wrong.set_ylim(-3e-5, 2)
        abandoned.set_ylim(-0.05, 1.05)
        error.set_yscale("log")
        uses.set_yscale("log")
        legend = wrong.get_legend_handles_labels()
        figure.suptitle(" ")  # makes room for the legend
        figure.legend(*legend, loc="upper center", ncol=3, frameon=False)
        figure.supxlabel("Hollow markers: refused by default", fontsize="medium")
        return figure


def measure_masking(
    channel: radio.Channel,
    axes: Mapping[str, Sequence[float] | None],
    *,
    devices: int = 20,
    entries: int = 256,
    trials: int = 100,
    bits: int = 16,
    scheme: radio.ModularScheme | None = None,
    sharing: privacy.Sharing | None = None,
    seed: int = 0,
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> MaskErrors:
    """Averages one update through three real aggregators, which all meet the same fading.

    Every device holds the same update, so that dropouts change no mean and only errors show.

    Args:
      channel: What stays the same. Its budget is given by `snr_db`.
      axes: Some of `snr_db`, `alpha`, `estimation_error` and `phase_error_radians`, each with its
        values, or `None` for six usual ones. `alpha` keeps the scale of the channel's
        `StableNoise`, or takes 0.003 if the channel has no interference.
      devices, entries: The cohort, and the length of the update.
      trials: Rounds for each point.
      bits: For an entry, over the range of the update's own.
      scheme, sharing: Of the checked masks. The unchecked ones lose the checksum and the spreading.
      seed: Fixes the update and the channels.
      output_dir: A folder for `settings.json`, `summary.json`, `masking.csv` and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    if not axes or set(axes) - set(AXES):
        raise ValueError(f"`axes` must have some of {', '.join(AXES)}, found {list(axes)}.")
    checks.check_count("trials", trials, maximum=MAX_TRIALS)
    checks.check_count("devices", devices, minimum=2)
    checks.check_sizes(MAX_ENTRIES, entries=entries, devices=devices)
    checks.check_count("bits", bits, 2, 48)
    scheme = scheme or radio.ModularScheme()
    scheme.check(channel)
    scheme.code(entries, devices, 2**bits)  # refuses too wide a sum before any work
    points = list(_points(channel, axes))
    settings = {"study": "masking", "channel": channel, "axes": axes, "devices": devices}
    settings |= {"entries": entries, "trials": trials, "bits": bits, "scheme": scheme}
    settings |= {"sharing": sharing, "seed": seed}
    trial = _Trials(devices, entries, bits, trials, seed)
    once = dataclasses.replace(scheme, checksum=False, spreading=1)
    uplinks = {
        ANALOG: functools.partial(
            trial.analog, radio.Transceiver(scheme.control).fix_update_bound()
        ),
        UNCHECKED: functools.partial(trial.masked, once, sharing),
        CHECKED: functools.partial(trial.masked, scheme, sharing),
    }
    with results.working_in(output_dir, settings, notes) as folder, runtime.execution_context(seed):
        rows = [
            {"axis": axis, "value": value, "uplink": name, **measure(varied)}
            for axis, value, varied in tqdm(points, unit="point", disable=not progress)
            for name, measure in uplinks.items()
        ]
        result = MaskErrors(pd.DataFrame(rows))
        if folder:
            folder.save_table("masking", result.table)
            folder.save_figure("masking", result.plot())
            folder.finish(result.summary)
    return result


def _points(
    channel: radio.Channel, axes: Mapping[str, Sequence[float] | None]
) -> Iterator[tuple[str, float, radio.Channel]]:
    budget, noise = channel.budget, channel.interference or radio.StableNoise(2, _ALPHA_SCALE)
    if budget is None or budget.snr_db is None:
        raise ValueError("Give the channel's budget an `snr_db`, in whose units the study works.")
    for axis, given in axes.items():
        values = np.ravel(AXES[axis][1] if given is None else given).astype(float).tolist()
        if not 0 < len(values) == len(set(values)):
            raise ValueError(f"Give `{axis}` some values that differ, found {values}.")
        for value in values:
            change: dict[str, Any] = {axis: value}
            if axis == "snr_db":
                change = {"budget": dataclasses.replace(budget, snr_db=value)}
            elif axis == "alpha":
                if not isinstance(noise, radio.StableNoise):
                    raise ValueError(f"To vary `alpha`, use `StableNoise`, found {noise}.")
                change = {"interference": radio.StableNoise(value, noise.scale)}
            yield axis, value, dataclasses.replace(channel, **change)


class _Trials:
    """Sends one update, with a norm of 1, from every device in every round."""

    def __init__(self, devices: int, entries: int, bits: int, trials: int, seed: int) -> None:
        self._devices, self._trials, self._limit = devices, trials, 2 ** (bits - 1)
        self._seed = streams.derive_seed(seed, "channel")
        normal = streams.generator(seed, "updates").standard_normal(entries)
        # Just below the analog uplink's bound, so that it clips nothing.
        self._update = normal * ((1 - 1e-6) / np.linalg.norm(normal))
        self._step = np.abs(self._update).max() / self._limit

    def analog(self, transceiver: radio.Transceiver, channel: radio.Channel) -> dict[str, Any]:
        factory = aggregators.UnweightedOverTheAirMeanFactory(
            channel, self._seed, transceiver=transceiver
        )
        means, usage = self._run(factory, self._update.astype(np.float32))
        return {"wrong_entries": np.nan, "refused": False, **self._condense(means, usage)}

    def masked(
        self, scheme: radio.ModularScheme, sharing: privacy.Sharing | None, channel: radio.Channel
    ) -> dict[str, Any]:
        words = np.rint(self._update / self._step).astype(np.int64)
        factory: Callable[..., Any] = functools.partial(
            privacy.MaskedIntegerSumFactory,
            channel,
            self._seed,
            lower_bound=-self._limit,
            upper_bound=self._limit,
            sharing=sharing,
        )
        try:
            refused = False
            sums, usage = self._run(factory(scheme=_allowing(scheme, False)), words)
        except privacy.UnsoundUplinkError:
            refused = True
            sums, usage = self._run(factory(scheme=_allowing(scheme, True)), words)
        summed = usage["summed_devices"].to_numpy()
        sums, summed = sums[summed > 0], summed[summed > 0, None]
        return {
            "wrong_entries": np.mean(sums != words * summed) if len(sums) else np.nan,
            "refused": refused,
            **self._condense(sums * self._step / summed, usage),
            "abandoned_rounds": usage["abandoned_rounds"].mean(),
        }

    def _run(self, factory: Any, value: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        values = np.tile(value, (self._devices, 1))
        outputs = [output for _, output in sending.send(factory, lambda: values, self._trials)]
        received = [output.result for output in outputs]
        usage = [output.measurements["usage"] for output in outputs]
        return np.array(received), pd.DataFrame(usage)

    def _condense(self, means: np.ndarray, usage: pd.DataFrame) -> dict[str, float]:
        errors = np.linalg.norm(means - self._update, axis=1) if len(means) else [np.nan]
        quantiles = np.quantile(errors, [0.1, 0.5, 0.9], method="inverted_cdf")
        return {
            **dict(zip(("error_q10", "error_median", "error_q90"), quantiles, strict=True)),
            "channel_uses": usage["channel_uses"].mean() / len(self._update),
        }


def _allowing(scheme: radio.ModularScheme, unsound: bool) -> radio.ModularScheme:
    return dataclasses.replace(scheme, allow_unsound=unsound)
