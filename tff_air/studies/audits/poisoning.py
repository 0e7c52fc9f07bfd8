"""Training under poisoning, a backdoor, power boosting and jamming, with and without defences."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow_federated as tff
from tqdm import tqdm

from tff_air import aggregators, files, learning, radio, runtime
from tff_air.radio import checks
from tff_air.simulation import models, plots, results, rounds, stages, streams
from tff_air.simulation.cohorts import CohortSampler
from tff_air.simulation.evaluation import Evaluator
from tff_air.simulation.experiment import Experiment
from tff_air.studies import comparison
from tff_air.studies.audits import attacks as catalogue
from tff_air.studies.audits.attacks import Attack, Defence
from tff_air.studies.audits.keys import rekeyed
from tff_air.studies.audits.laws import amplified
from tff_air.studies.audits.saving import save_comparison
from tff_air.studies.figures import contract

_SCORES = {"accuracy": "Test accuracy", "backdoor_success": "Backdoor's success"}
_UNUSED = "receiver", "compression", "privacy", "label_noise", "robust_loss", "population"


class Poisonings(comparison.Comparison):
    """What `audit_poisoning` found.

    Attributes:
      table: A row for each attack, defence and seed, after the last round. `backdoor_success` is
        the share of other classes' test examples that the trigger turns into the first class.
    """

    NAME, TABLE, KEYS = "poisoning", "metrics", ["attack", "defence"]

    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        return run[[*_SCORES, "air_time_seconds"]].iloc[-1].to_dict()

    def medians(self, score: str) -> pd.DataFrame:
        """A row for each attack and a column for each defence, over the seeds."""
        return self.table.pivot_table(score, *self.KEYS, aggfunc="median", sort=False)

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{_SCORES[score]}, median over seeds:\n{table.to_string(float_format='%.2f')}"
            for score, table in self._panels().items()
        )

    def plot(self) -> plots.Figure:
        """Each median, with the least and the greatest seed below it. Red is the attacker's win."""
        panels = self._panels()
        heights, columns = [len(x) for x in panels.values()], panels["accuracy"].columns
        size = 2.2 + 1.2 * len(columns), 1.3 + 0.43 * sum(heights)
        figure = plots.Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, sharex=True, height_ratios=heights)
        seconds = self.medians("air_time_seconds").iloc[0]
        costs = [f"\n{x / seconds.min():.0f}× air time" if x > 0 else "" for x in seconds]
        for axes, (score, medians) in zip(grid[:, 0], panels.items(), strict=True):
            harm = 1 - medians if score == "accuracy" else medians
            axes.imshow(harm, cmap="Reds", vmin=0, vmax=1.6, aspect="auto")
            by_case = self.table.groupby(self.KEYS)[score]
            for (row, column), median in np.ndenumerate(medians):
                seeds = by_case.get_group((medians.index[row], columns[column]))
                axes.text(column, row + 0.05, f"{median:.2f}", ha="center")
                spread = f"{seeds.min():.2f} to {seeds.max():.2f}"
                axes.text(column, row + 0.38, spread, ha="center", fontsize=7)
            axes.set_yticks(range(len(medians)), medians.index, parse_math=False)
            labels = map(str.__add__, columns, costs)
            axes.set_xticks(range(len(columns)), list(labels), fontsize=9, parse_math=False)
            axes.set_title(_SCORES[score], fontsize="medium")
        return figure

    def _panels(self) -> dict[str, pd.DataFrame]:
        panels = {"accuracy": self.medians("accuracy")}
        if planted := set(self.table["attack"][self.table["plants_backdoor"]]):
            success = self.medians("backdoor_success")
            panels["backdoor_success"] = success[success.index.isin({"none", *planted})]
        return panels


def audit_poisoning(
    experiment: Experiment,
    attacks: Mapping[str, Attack] | None = None,
    defences: Mapping[str, Defence] | None = None,
    *,
    attackers: int = 3,
    update_bound: float = 1.0,
    total_rounds: int = 60,
    seeds: Sequence[int] = range(3),
    output_dir: files.FilePath | None = None,
    progress: bool = True,
    notes: Mapping[str, Any] | None = None,
) -> Poisonings:
    """Trains the experiment once for each attack, defence and seed.

    Args:
      experiment: A classifier's data, model, channel, algorithm, clients and analog `aggregator`.
        Without a link budget, a group's mean gets `groups` times the channel's interference, since
        it is the mean of that many times fewer devices.
      attacks: By label. By default `usual_attacks()`.
      defences: By label. By default `usual_defences()`.
      attackers: How many of the clients attack.
      update_bound: The L2 norm that an ordinary amplifier can send, to which honest clients clip.
        With a link budget, give the transceiver's.
      total_rounds: Of each run.
      seeds: Each fixes the partition, the first weights, the batches, the groups and the channel.
      output_dir: A folder for the settings, `summary.json`, the tables and the plot.
      progress: Whether to show a progress bar.
      notes: Anything else to keep in `settings.json`.
    """
    attacks = catalogue.usual_attacks() if attacks is None else attacks
    defences = catalogue.usual_defences() if defences is None else defences
    for name, given, kind in ("attacks", attacks, Attack), ("defences", defences, Defence):
        if not given or not all(isinstance(each, kind) for each in given.values()):
            raise ValueError(f"`{name}` must map labels to `{kind.__name__}`s, found {given!r}.")
    if not experiment.dataset.classes:
        raise ValueError(f"Poisoning is audited on classes, found {experiment.dataset}.")
    if experiment.repeats > 1 or any(getattr(experiment, name, None) for name in _UNUSED):
        raise ValueError(f"The audit's `experiment` takes no `repeats`, `{'`, `'.join(_UNUSED)}`.")
    seeds = list(seeds)
    contract.check_seeds(seeds)
    checks.check_count("attackers", attackers, maximum=len(experiment.clients) - 1)
    checks.check_number("update_bound", update_bound, 0, include_low=False)
    checks.check_count("total_rounds", total_rounds, maximum=comparison.MAX_ROUNDS)
    settings: dict[str, Any] = {"study": "poisoning", "experiment": experiment.settings}
    settings |= {"attacks": attacks, "total_rounds": total_rounds, "seeds": seeds}
    settings |= {"defences": defences, "attackers": attackers, "update_bound": update_bound}
    with (
        results.working_in(output_dir, settings, notes) as folder,
        runtime.execution_context(seeds[0], seed_private_noise=True) as context,
    ):
        arena = _Arena(experiment, list(attacks.values()), attackers, update_bound, context)
        work, rows = list(itertools.product(attacks, defences, seeds)), []
        for attack, defence, seed in tqdm(work, unit="run", disable=not progress):
            scores = arena.train(attacks[attack], defences[defence], seed, total_rounds)
            rows.append({"attack": attack, "defence": defence, "seed": seed, **scores})
        result = Poisonings(pd.DataFrame(rows))
        if folder:
            save_comparison(result, folder)
    return result


class _Arena:
    """Runs attacks on few processes, since building one takes longer than training with it.

    Each attack has device ids of its own beyond the clients', which its attackers then go by.
    """

    def __init__(
        self,
        experiment: Experiment,
        attacks: list[Attack],
        attackers: int,
        update_bound: float,
        context: Any,
    ) -> None:
        if stages.is_factory(experiment.aggregator):
            raise ValueError(
                "The poisoning audit changes the channel, so `aggregator` must be a function from "
                "a channel and a seed to a factory, not a factory instance."
            )
        self._experiment, self._attacks, self._attackers = experiment, attacks, attackers
        self._bound, self._context = float(update_bound), context
        self._sampler = CohortSampler(experiment.clients, experiment.sampling, experiment.seed)
        self._start, self._process = functools.cache(self._draw), functools.cache(self._build)
        data, model = (
            experiment.dataset,
            models.initial_model(experiment.model, experiment.dataset, 0),
        )
        self._accuracy = Evaluator(model, data, experiment.loss)
        self._success = Evaluator(model, catalogue.triggered(data), experiment.loss)

    def train(self, attack: Attack, defence: Defence, seed: int, total: int) -> dict[str, Any]:
        process = self._process(defence, attack.jammer)
        clients, sampler, weights = self._start(seed)
        held = np.concatenate([clients.rows_of(client) for client in range(self._attackers)])
        table = runtime.ExampleTable(attack.poison(self._experiment.dataset, held))
        self._context.reseed(seed)
        state = rekeyed(process.initialize(), streams.generator(seed, "channel"))
        state, seconds = state._replace(global_model_weights=weights), 0.0
        for number in range(1, total + 1):
            ids, (rows, sizes) = sampler.draw_clients(number), sampler.draw(number)
            ids = np.where(ids < self._attackers, ids + self._aliases(attack).start, ids)
            output = process.next(state, table.cohort(rows, sizes, sampler.batch_size), ids)
            state, measured = output.state, rounds.as_columns(output.metrics["aggregator"])
            seconds += measured.get("air_time_seconds", math.nan)
        return {
            "accuracy": self._accuracy(state.global_model_weights)["test_accuracy"],
            "backdoor_success": self._success(state.global_model_weights)["test_accuracy"],
            "plants_backdoor": attack.plants_backdoor,
            "air_time_seconds": seconds,
        }

    def _aliases(self, attack: Attack) -> range:
        first = len(self._experiment.clients) + self._attacks.index(attack) * self._attackers
        return range(first, first + self._attackers)

    def _draw(self, seed: int) -> Any:
        run = dataclasses.replace(self._experiment, seed=seed)
        model = models.initial_model(run.model, run.dataset, streams.derive_seed(seed, "model"))
        weights = models.read_model_weights(model)
        return run.clients, CohortSampler(run.clients, run.sampling, seed), weights

    def _channel(self, groups: int, jammer: radio.Jammer | None) -> radio.Channel:
        channel = self._experiment.channel
        laws: list[Any] = [channel.interference] if channel.interference else []
        if any(attack.jammer for attack in self._attacks):
            # A jammer that is as good as off keeps the structure, so that nothing compiles again.
            laws.append(amplified(jammer or radio.Jammer(-300), self._device_amplitude()))
        law = radio.CombinedNoise(laws) if laws else None
        return dataclasses.replace(
            channel, interference=amplified(law, 1 if channel.budget else groups)
        )

    def _device_amplitude(self) -> float:
        """Of one device at its limit in a channel use, in the units of the interference."""
        if budget := self._experiment.channel.budget:
            return 1 / budget.interference_gain
        entries = sum(math.prod(weight.shape) for weight in self._accuracy.model.trainable_weights)
        return self._bound / self._sampler.clients_per_round / math.sqrt(entries / 2)

    def _build(self, defence: Defence, jammer: radio.Jammer | None) -> Any:
        experiment, weight = self._experiment, float(np.median(self._sampler.draw(1)[1]))
        uplink = aggregators.attacked_factory(
            [
                x.adversary(self._aliases(x), self._bound, weight)
                for x in dict.fromkeys(self._attacks)
            ],
            functools.partial(experiment.aggregator, self._channel(defence.groups, jammer), 0),
        )
        if defence.rule:
            uplink = aggregators.GroupedMeanFactory(defence.groups, defence.rule, uplink, seed=0)
        spec = runtime.ExampleTable(experiment.dataset.train).element_spec
        model_fn = experiment.build_model_fn(self._accuracy, spec)
        return learning.build_with_devices(
            lambda: experiment.algorithm.build(
                model_fn,
                tff.aggregators.clipping_factory(self._bound, uplink),
            ),
            len(experiment.clients) + len(self._attacks) * self._attackers,
            max_devices=self._sampler.clients_per_round,
        )
