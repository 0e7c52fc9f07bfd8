"""The answer to a query."""

import dataclasses
from typing import Any

import pandas as pd

from tff_air.privacy import accounting

_SHOWN_ROWS = 40


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A statistic, made from aggregates alone.

    Attributes:
      table: A row for each number, with its label, `value`, `low`, `high` and any `share` of rows.
      value: A number, a list with one for each bin or level, or a dictionary by word.
      low, high: The ends of each number's interval, in the same form. They equal `value` if it is
        exact, and are NaN after a single round that is not.
      name: The kind of statistic.
      clients: How many were asked.
      rows: How many rows they hold, as far as the server can tell.
      is_exact: Whether the sums were.
      confidence: Of each interval by itself, if there are any.
      rounds, channel_uses: What it cost, apart from finding a range or the most rows.
      value_range, max_rows: The bounds that were given or found.
      caveats: What happened that the interval does not cover.
      privacy: The guarantee of a `PrivateMeanFactory`.
    """

    table: pd.DataFrame
    value: Any
    low: Any
    high: Any
    _: dataclasses.KW_ONLY
    name: str
    clients: int
    rows: float
    is_exact: bool
    rounds: int
    channel_uses: int
    confidence: float | None = None
    value_range: tuple[float, float] | None = None
    max_rows: int | None = None
    caveats: tuple[str, ...] = ()
    privacy: dict[str, Any] | None = None

    def summary(self) -> dict[str, Any]:
        """Everything, as plain Python values."""
        members = {name: member for name, member in vars(self).items() if name != "table"}
        summary = {"statistic": members.pop("name"), **members}
        if "level" in self.table:
            summary["levels"] = self.table["level"].tolist()
        if "start" in self.table:
            below, *_, above = self.table["value"].tolist()
            summary |= {"edges": self.table["start"].tolist()[1:], "below": below, "above": above}
        return summary

    @property
    def accuracy(self) -> str:
        if self.confidence:
            return f"{100 * self.confidence:g}% interval from {self.rounds:,} rounds"
        return "exact" if self.is_exact else "one round, no interval"

    def __repr__(self) -> str:
        rows = f"{'' if self.is_exact else 'about '}{self.rows:,.0f} rows"
        lines = [f"{self.name.replace('_', ' ')} of {rows} at {self.clients:,} clients"]
        lines[0] += f" ({self.accuracy})"
        unrounded = "{:.15g}" if self.is_exact else "{:.11g}"
        number = _rounded(self.table) if self.confidence else unrounded.format
        if isinstance(self.value, float):
            interval = f" [{number(self.low)}, {number(self.high)}]" if self.confidence else ""
            lines[0] += f": {number(self.value)}{interval}"
        elif self.table.empty:
            lines[0] += ": none"
        else:
            hidden = ["share_low", "share_high"] + ["low", "high"] * (not self.confidence)
            shown = self.table.drop(columns=hidden, errors="ignore")
            formats = dict.fromkeys(("value", "low", "high"), number) | {"share": "{:.4g}".format}
            lines.append(shown.head(_SHOWN_ROWS).to_string(index=False, formatters=formats))
            lines += [f"... and {len(shown) - _SHOWN_ROWS:,} more"] * (len(shown) > _SHOWN_ROWS)
        if self.privacy:
            epsilon = accounting.rounded_up(self.privacy["epsilon"], 6)
            lines.append(f"ε = {epsilon} at δ = {self.privacy['delta']:g}")
            lines[-1] += ", in a simulation: its seed is known" * self.privacy["is_simulation"]
        return "\n".join([*lines, *self.caveats])


def _rounded(table: pd.DataFrame) -> Any:
    """Formats with enough digits to tell the ends of an interval apart."""
    widths = (table["high"] - table["low"]) / table["value"].abs()
    digits = next((d for d in range(6, 15) if not widths.min() < 10.0 ** (2 - d)), 15)
    return f"{{:.{digits}g}}".format
