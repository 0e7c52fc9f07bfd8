"""What a run came to: its metrics, its model, and whether it diverged."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import pandas as pd

from tff_air import privacy, radio
from tff_air.aggregators.uplink import COSTS
from tff_air.simulation import descriptions, export, plots
from tff_air.simulation.history import Row
from tff_air.stack.keras_introspection import KerasModel

# A run has diverged if its test loss ends this many times above the untrained model's,
_LOSS_FACTOR = 10
# if a loss was once that high and the model ends hardly better than the untrained one,
_HARDLY_BETTER = 0.95
# or if it ends with this many rounds in which nothing that a client computed was applied.
_LOST_ROUNDS = 10
_LOSSES = {
    "clipped_devices": "updates were clipped to the update bound",
    "clipped_entries": "entries were clipped to the gradient bound",
    "lost_devices": "updates were lost on the link",
    "abandoned": "rounds were abandoned",
    "abandoned_rounds": "rounds could not be unmasked",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A finished run.

    Attributes:
      title: The data, algorithm and channel, in words.
      metrics: The rows of `metrics.csv`.
      summary: The content of `summary.json`.
      model: The trained model. It takes raw inputs, and returns the probability of each of the
        data set's classes (of the second, if it has a single output), or targets in their own
        units. It is a Keras 3 model if the experiment's is.
      state: The process's last state, or `None` if it holds the keys of a private run.
      plan: How a private run met its budget, and its `guarantee`.
    """

    title: str
    metrics: pd.DataFrame
    summary: dict[str, Any]
    model: KerasModel
    state: Any
    plan: privacy.Plan | None = None

    @property
    def diverged(self) -> bool:
        return self.summary["diverged"]

    def under(self, plan: privacy.Plan) -> "Result":
        """This result as that of a private run."""
        return dataclasses.replace(
            self,
            summary=self.summary | {"privacy": descriptions.describe(plan.summary())},
            state=self.state if plan.is_simulation else None,
            plan=plan,
        )

    def plot(self) -> plots.Figure:
        status = self.summary["status"].replace("_", " ")
        title = self.title if status == "finished" else f"{self.title}: {status}"
        return plots.plot_curves({title: self.metrics}, title)

    def __repr__(self) -> str:
        summary = self.summary
        scores = (f"{k.replace('_', ' ')} {v:.4g}" for k, v in summary.items() if "test_" in k)
        status = summary["status"].replace("_", " ").capitalize()
        text = f"{status} after {summary['round']} rounds: {', '.join(scores)}."
        if summary["status"] == "no_updates":
            text += " No device's update reached the server, so the model is untrained."
        if summary["non_finite_rounds"]:
            text += f" TFF dropped non-finite updates in {summary['non_finite_rounds']} rounds."
        for name, event in _LOSSES.items():
            if count := summary.get(f"total_{name}"):
                text += f" {count:,.0f} {event}."
        if self.plan:
            spent = privacy.accounting.rounded_up(summary["epsilon"])
            text += f"\nIt has spent ε = {spent} of this plan:\n{self.plan}"
        return text

    def save(self, folder: Path) -> None:
        """Writes the curves and the model."""
        if plots.RUN_CURVES_WANTED.get():
            self.plot().save(folder / "curves.png")
        export.save_model(self.model, folder)


def summarize(
    metrics: pd.DataFrame, last_row: Row, untrained_loss: float, num_outputs: int
) -> dict[str, Any]:
    """The last value of every metric, the total costs, non-finite rounds, and the verdict."""
    skipped = metrics["non_finite_update"] > 0
    # A private run does not tell these counts.
    dropped = metrics.get("non_finite_clients", 0)
    lost = skipped | (dropped == metrics.get("clients", math.nan))
    loss = last_row["test_loss"]
    ceiling = _LOSS_FACTOR * untrained_loss if untrained_loss > 0 else math.inf
    exploded = not math.isfinite(loss) or loss > ceiling
    # An impulse can leave every unit dead, and the loss is then an ordinary one again. A high loss
    # alone is no proof: a few huge weights give that too, at a good accuracy.
    collapsed = (
        (metrics[["train_loss", "test_loss"]] > ceiling).any(axis=None)
        and loss > _HARDLY_BETTER * untrained_loss
        and last_row.get("test_accuracy", 0) < 2 / num_outputs
    )
    diverged = bool(exploded or collapsed or lost.tail(_LOST_ROUNDS).all())
    status = "finished" if _is_delivered(metrics).any() else "no_updates"
    return {
        "status": "diverged" if diverged else status,
        "diverged": diverged,
        **last_row,
        **{
            f"total_{name}": metrics[name].sum().item()
            for name in (*COSTS, *_LOSSES)
            if name in metrics
        },
        "non_finite_rounds": int((skipped | (dropped > 0)).sum()),
    }


def _is_delivered(metrics: pd.DataFrame) -> pd.Series:
    """Returns, for each round, whether the server received the update of any device."""
    # A private run, or a user's uplink, may have none of these columns.
    defaults = {"active_devices": 1, "lost_devices": 0, "abandoned": 0, "summed_devices": 1}
    counts = metrics.reindex(columns=list(defaults)).fillna(defaults)
    is_heard = (counts["active_devices"] > counts["lost_devices"]) & (counts["summed_devices"] > 0)
    return is_heard & (counts["abandoned"] == 0)


def title(data: str, algorithm: object, num_clients: int, channel: radio.Channel) -> str:
    fading, noise = channel.fading, channel.interference
    words = [
        data,
        type(algorithm).__name__,
        f"{num_clients:,} clients",
        f"{type(fading).__name__ if fading else 'no'} fading",
    ]
    if isinstance(noise, radio.StableNoise):
        words.append(f"interference α = {noise.alpha:g} at scale {noise.scale:g}")
    else:
        words.append(type(noise).__name__ if noise else "no interference")
    if budget := channel.budget:
        words.append(f"SNR {budget.reference_snr_db:.3g} dB{' at the edge' * bool(budget.cell)}")
    return ", ".join(words)
