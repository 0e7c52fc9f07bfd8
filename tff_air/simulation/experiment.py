"""An experiment: data, a model, an algorithm and a channel, trained on the compiled runtime."""

import contextlib
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tff_air import aggregators, files, learning, radio, runtime
from tff_air.aggregators import final_error, repeating
from tff_air.privacy import Privacy, PrivateMeanFactory, plans
from tff_air.radio import checks, printing
from tff_air.simulation import (
    algorithms,
    descriptions,
    export,
    fingerprints,
    loop,
    migrations,
    models,
    outcomes,
    partitions,
    private_runs,
    reports,
    results,
    stages,
    streams,
    token_inputs,
)
from tff_air.simulation.cohorts import CohortSampler, Sampling
from tff_air.simulation.datasets import Dataset
from tff_air.simulation.evaluation import Evaluator
from tff_air.simulation.label_noise import LabelNoise, check_label_noise
from tff_air.simulation.populations import Population
from tff_air.simulation.rounds import Rounds
from tff_air.stack import keras_adapter, keras_introspection


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """Everything that decides a run's numbers. Vary one part with `dataclasses.replace`.

    Attributes:
      dataset: From `load_dataset` or `Dataset.from_arrays`.
      model: `mlp`, `cnn`, a function that builds a Keras 2 or Keras 3 model, a `.keras` file, or a
        model, whose weights are the start and are left unchanged. A classifier has an output for
        each class, or a single one for two classes, as logits or as probabilities.
      channel: By default an ideal one.
      algorithm: `FedSgd`, `FedAvg`, or your own.
      partition: By default the data's own clients, or else 100 IID ones.
      label_noise: Changes the clients' labels, once they have been dealt by the true ones.
      sampling: The clients and examples of a round.
      population: Devices that come and go. By default every client is always there.
      aggregator: The uplink: a weighted or unweighted aggregation factory, or a function that makes
        one from the channel and a seed. An instance has its own channel and seed. Its scalar
        measurements become metrics, and any `error_norm` is taken after all stages.
      repeats: How many times each update is sent through the uplink.
      combine_repeats: `median` or `mean`.
      receiver: Denoises what the repeats give. By default nothing does, as in the paper.
      compression: Goes around all of these, so the receiver sees only the entries that were sent.
      privacy: Makes the uplink a `privacy.PrivateMeanFactory` and cohorts Poisson samples, and
        withholds every other metric of the clients. The test examples count as public.
      privacy_seed: Fixes a private run's cohorts, dropout, fading and noise, which makes it a
        simulation. By default they come from a fresh secret, and not from `seed`.
      loss: A Keras loss, its class or name, or a function. By default the one that the model was
        compiled with, or else cross-entropy for classes and mean squared error for a regression.
      metrics: Keras metrics, their classes or names, or functions. Each is a column `test_NAME`.
      robust_loss: Is trained on in place of `loss`, which the test examples are still scored by.
      evaluator: The class that scores the model, and knows the task's default loss.
      seed: Fixes the partition, initial weights, cohorts, batches, dropout, fading and noise.
      rounds_per_eval: Rounds between scores on the test examples.
    """

    dataset: Dataset
    model: models.ModelSource = "mlp"
    _: dataclasses.KW_ONLY
    channel: radio.Channel = dataclasses.field(default_factory=radio.Channel)
    algorithm: algorithms.Algorithm = dataclasses.field(default_factory=algorithms.FedSgd)
    partition: partitions.Partition | None = None
    label_noise: LabelNoise | None = None
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    population: Population | None = None
    aggregator: stages.AggregatorSource = aggregators.OverTheAirMeanFactory
    repeats: int = 1
    combine_repeats: repeating.Combination = "median"
    receiver: radio.Receiver | None = None
    compression: aggregators.Compression | None = None
    privacy: Privacy | None = None
    privacy_seed: int | None = None
    loss: Any = None
    metrics: Sequence[Any] = dataclasses.field(default=(), metadata=descriptions.OMIT_DEFAULT)
    robust_loss: learning.GeneralisedCrossEntropy | None = None
    evaluator: type[Evaluator] = Evaluator
    seed: int = 0
    rounds_per_eval: int = 10

    def __post_init__(self) -> None:
        if not isinstance(self.dataset, Dataset):
            raise TypeError(f"`dataset` must come from `load_dataset`, found {self.dataset!r}.")
        object.__setattr__(self, "model", models.resolve_model(self.model))
        if not isinstance(self.model, str):
            object.__setattr__(self, "dataset", self._unscale_token_ids())
        checks.check_count("seed", self.seed, minimum=0, maximum=2**63 - 1)
        checks.check_count("rounds_per_eval", self.rounds_per_eval)
        stages.check_aggregator(self.aggregator, self.channel)
        repeating.check_repeats(self.repeats, self.combine_repeats)
        checks.check_part("receiver", self.receiver, radio.Receiver, "AutoReceiver()")
        if not (self.compression is None or hasattr(self.compression, "wrap")):
            raise TypeError(
                "`compression` must be None or have a method `wrap(inner_factory, seed)`, "
                f"found {self.compression!r}."
            )
        if not isinstance(self.population, Population | None):
            raise TypeError(f"`population` must be a `Population`, found {self.population!r}.")
        if self.label_noise is not None:
            check_label_noise("label_noise", self.label_noise)
        if self.robust_loss is not None:
            self._check_robust_loss()
        if self.privacy is not None:
            private_runs.check_experiment(self, self.privacy)
        elif self.privacy_seed is not None:
            raise ValueError("`privacy_seed` has no meaning without `privacy`.")

    __repr__ = printing.changed_fields

    def _unscale_token_ids(self) -> Dataset:
        # Scaled inputs can be negative, which an `Embedding` rejects.
        inputs = np.zeros((1, *self.dataset.input_shape), np.float32)
        build_model = functools.partial(models.initial_model, self.model, self.dataset, 0, inputs)
        try:
            return token_inputs.unscale_token_ids(self.dataset, build_model)
        except ValueError:
            # `run` raises it again, unless `dataclasses.replace` has changed the model or the data.
            return self.dataset

    def _check_robust_loss(self) -> None:
        if not hasattr(self.robust_loss, "build"):
            raise TypeError(
                "`robust_loss` must be None or have a method `build(from_logits=...)`, as "
                f"`learning.GeneralisedCrossEntropy()` does, found {self.robust_loss!r}."
            )
        if not self.dataset.classes:
            raise ValueError(f"`robust_loss` needs data with classes, found {self.dataset}.")

    @functools.cached_property
    def clients(self) -> partitions.Clients:
        return self._deal(self.seed)

    def _deal(self, noise_seed: int) -> partitions.Clients:
        clients = self._partition.split(self.dataset, self.seed)
        return self.label_noise.corrupt(clients, noise_seed) if self.label_noise else clients

    @property
    def settings(self) -> dict[str, Any]:
        """The experiment as JSON. A results folder is refused to any other."""
        settings = self._describe_fields() | self._describe_keras_code()
        # A fingerprint covers any private data that the code reads, so the checkpoint holds it.
        return descriptions.remove_fingerprints(settings) if self._is_secret else settings

    @property
    def _is_secret(self) -> bool:
        return self.privacy is not None and self.privacy_seed is None

    def _describe_keras_code(self) -> dict[str, str]:
        """Returns the fingerprint of what Keras configurations omit: code and initial weights."""
        components = {name: getattr(self, name, None) for name in ("model", "loss", "metrics")}
        given = {
            name: component
            for name, component in components.items()
            if component and not isinstance(component, str)
            if not inspect.isroutine(component) or fingerprints.is_user_code(component)
        }
        return {descriptions.FINGERPRINT: fingerprints.fingerprint(given)} if given else {}

    def _compute_secret_digest(self) -> str:
        """Returns the digest of the fingerprints that `settings` withholds, if it does."""
        if not self._is_secret:
            return ""
        return descriptions.digest(
            descriptions.find_fingerprints(self._describe_fields() | self._describe_keras_code())
        )

    def _describe_fields(self) -> dict[str, Any]:
        model = self.model
        if not isinstance(model, str):
            model = descriptions.describe_keras(models.initial_model(model, self.dataset, seed=0))
        parts = {name: getattr(self, name) for name in descriptions.get_field_names(self)}
        parts["dataset"] = self.dataset.describe()
        if self.privacy:
            parts["dataset"] = private_runs.public_description(self.dataset)
            # Other rounds must meet the same folder, whose ledger refuses them.
            parts["privacy"] = {k: v for k, v in vars(self.privacy).items() if k != "rounds"}
        return descriptions.describe(
            parts
            | {
                "model": model,
                "partition": dataclasses.replace(self._partition, num_clients=len(self.clients)),
                "sampling": dataclasses.replace(
                    self.sampling,
                    clients_per_round=self.sampling.clients_per_round or len(self.clients),
                ),
                "loss": self.loss and descriptions.describe_keras(self.loss),
            }
        )

    @property
    def default_name(self) -> str:
        """A folder name that is the same for the same settings, and differs for others."""
        data = re.sub(r"\W+", "_", self.dataset.name)
        return f"{data}-{migrations.compute_name_digest(self.settings)[:8]}"

    def new_sampler(self, key: int | None = None) -> CohortSampler:
        if self.privacy and key is None:
            key = 0  # Without a key, the sampler's errors would depend on the clients' sizes.
        return CohortSampler(self.clients, self.sampling, self.seed, key, self.population)

    def count_entries(self) -> int:
        """The numbers that a client sends in a round, after compression and with any pilots."""
        model = models.initial_model(self.model, self.dataset, seed=0)
        entries = sum(math.prod(weight.shape) for weight in model.trainable_weights)
        entries = self.compression.sent_size(entries) if self.compression else entries
        return entries + (self.receiver.count_pilots(entries) if self.receiver else 0)

    def privacy_plan(self) -> plans.Plan:
        """The noise, power and guarantee that a private run would have. Nothing is trained."""
        sampler = self.new_sampler()
        return self._private_mean(sampler, self.privacy_seed).plan(self.count_entries())

    def run(
        self,
        total_rounds: int,
        output_dir: files.FilePath | None = None,
        *,
        rounds_per_checkpoint: int = 50,
        progress: bool = True,
        on_round: Sequence[reports.Report] = (),
        on_weights: Callable[[int, Any], object] | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> outcomes.Result:
        """Trains until `total_rounds` are done, going on from any checkpoint in `output_dir`.

        Args:
          total_rounds: The number of the last round.
          output_dir: The results folder. With `None` nothing is written.
          rounds_per_checkpoint: The most rounds that a killed run has to repeat.
          progress: Whether to show a progress bar.
          on_round: Functions to call with each new row of metrics.
          on_weights: Is called with each new round's number, and the `ModelWeights` after it.
          notes: Kept in `settings.json`, and free to change between the parts of a run.
        """
        schedule = loop.Schedule(total_rounds, self.rounds_per_eval, rounds_per_checkpoint)
        evaluator = self.new_evaluator()
        if self.privacy and total_rounds > self.privacy.rounds:
            raise ValueError(
                f"The privacy budget is spread over {self.privacy.rounds:,} rounds, and "
                f"{total_rounds:,} would go past it."
            )
        with contextlib.ExitStack() as stack:
            folder = checkpoint = ledger = None
            secret_digest = ""
            if output_dir is not None:
                folder = stack.enter_context(results.open_results(output_dir, self.settings))
                secret_digest = self._compute_secret_digest()
                checkpoint = loop.find_checkpoint(folder, schedule, secret_digest)
            if self.privacy and folder and checkpoint and not checkpoint.ledger:
                raise folder.refusal("has a damaged checkpoint.npz, with no `ledger` in it")
            if self.privacy:
                ledger = private_runs.Ledger.open(
                    self.privacy, self.privacy_seed, self.dataset, folder, checkpoint
                )
            key = ledger.key if ledger else None
            sampler = self.new_sampler(key)
            # Dropout goes by a client's place in the cohort, and label noise by a row's number.
            # With a known seed, one client would thus change what the others send.
            seed, clients = (self.seed, self.clients) if key is None else (key, self._deal(key))
            # In a private run this seed is the ledger's key. No other run reports a guarantee.
            context = stack.enter_context(runtime.execution_context(seed, seed_private_noise=True))
            table = runtime.ExampleTable(clients.dataset.train)
            private = self._private_mean(sampler, key) if self.privacy else None
            uplink = self._build_uplink(private, key)
            model_fn = self.build_model_fn(evaluator, table.element_spec)
            process = self._build_process(model_fn, uplink, sampler)
            rounds = Rounds(process, table, sampler, context, seed, is_private=bool(private))
            state = rounds.initial_state(models.get_model_variables(evaluator.model))
            training = loop.Loop(
                rounds,
                state,
                evaluator,
                schedule,
                folder,
                checkpoint,
                ledger,
                secret_digest=secret_digest,
                # A factory instance may have no seed.
                is_repeatable=not stages.is_factory(self.aggregator),
            )
            if folder:
                folder.begin({**dataclasses.asdict(schedule), **(notes or {})})
            listeners = list(on_round)
            if on_weights:
                listeners.append(
                    lambda row: on_weights(int(row["round"]), training.state.global_model_weights)
                )
            training.run(listeners, progress=progress)
            result = self._conclude(training, evaluator, total_rounds)
            if private:
                result = result.under(*private.plans.values())
            if folder:
                result.save(folder.path)
                folder.accept_settings(self.settings)
                folder.finish(result.summary)
        return result

    @property
    def _partition(self) -> partitions.Partition:
        return self.partition or partitions.default_partition(self.dataset)

    def build_model_fn(self, evaluator: Evaluator, input_spec: Any) -> keras_adapter.KerasModelFn:
        """Returns TFF's `model_fn` for the model that `evaluator` holds. Its weights are zeros.

        Args:
          evaluator: From `new_evaluator`.
          input_spec: The specification of a batch.
        """
        loss = evaluator.loss
        if self.robust_loss:
            if evaluator.model(models.get_sample_inputs(self.dataset)).shape[-1] == 1:
                raise ValueError("`robust_loss` needs a model with an output for each class.")
            loss = self.robust_loss.build(from_logits=bool(evaluator.output_activation))
        # An instance is traced itself, because its copy lacks any `add_loss` function.
        is_instance = keras_introspection.is_model(self.model) and getattr(
            self.model, "built", False
        )
        model = self.model if is_instance else evaluator.model
        return keras_adapter.KerasModelFn(
            model, loss, input_spec, copies_weights=False, prepare_inputs=self.dataset.split_inputs
        )

    def new_evaluator(self) -> Evaluator:
        """It holds a new model, with the weights that a run starts from."""
        seed = streams.derive_seed(self.seed, "model")
        model = models.initial_model(self.model, self.dataset, seed)
        evaluator = self.evaluator(model, self.dataset, self.loss, self.metrics)
        if self.privacy and evaluator.batch_norms:
            raise ValueError(
                "Batch normalization's statistics are measured on the clients' inputs with no "
                "noise, so a private run cannot have it. Use layer or group normalization."
            )
        return evaluator

    def _private_mean(self, sampler: CohortSampler, key: int | None) -> PrivateMeanFactory:
        if self.privacy is None:
            raise ValueError("The experiment has no `privacy`.")
        return PrivateMeanFactory(self.channel, self.privacy, sampler.private_sampling, key)

    def create_aggregator(self) -> algorithms.Aggregator:
        """Returns the weighted factory that `aggregator` is or makes, without the other stages."""
        seed = streams.derive_seed(self.seed, "channel")
        factory = stages.create_factory(self.aggregator, self.channel, seed)
        if isinstance(factory, aggregators.OverTheAirMeanFactory) and self._has_equal_weights():
            return factory.assume_equal_weights()
        if isinstance(factory, algorithms.Aggregator):
            return factory
        return tff.aggregators.as_weighted_aggregator(factory)

    def _has_equal_weights(self) -> bool:
        """Whether every client takes the same number of examples, which is its weight."""
        counts = self.clients.sizes
        if not self.sampling.client_epochs:
            counts = np.minimum(counts, self.sampling.client_batch_size)
        is_built_in = type(self.algorithm) in (algorithms.FedSgd, algorithms.FedAvg)
        return is_built_in and counts.min() == counts.max()

    def _build_uplink(self, private: PrivateMeanFactory | None, key: int | None) -> Any:
        if private:
            # A client's weight would leave it with no noise.
            uplink = tff.aggregators.as_weighted_aggregator(private)
        else:
            uplink = self.create_aggregator()
        if self.population and not private:
            uplink = aggregators.minimum_cohort_factory(self.population.min_cohort, uplink)
        staged = stages.receiving(uplink, self.repeats, self.combine_repeats, self.receiver)
        if self.compression is not None:
            seed = streams.derive_seed(self.seed, "compression") if key is None else key
            staged = self.compression.wrap(staged, seed)
        if private:
            return staged
        return algorithms.CountingNonFinite(
            uplink if staged is uplink else final_error.MeasuringFinalError(staged)
        )

    def _build_process(
        self,
        model_fn: keras_adapter.KerasModelFn,
        uplink: algorithms.Aggregator,
        sampler: CohortSampler,
    ) -> learning.DeviceProcess:
        is_built_in = isinstance(self.algorithm, algorithms.FedSgd | algorithms.FedAvg)
        if any(model_fn.constraints) and not is_built_in:
            raise ValueError(
                "The model has a weight constraint, which only `FedSgd` and `FedAvg` apply, found "
                f"{self.algorithm!r}."
            )
        dtypes = {variable.dtype.name for variable in model_fn.trainable}
        if isinstance(self.algorithm, algorithms.FedSgd) and dtypes - {"float32"}:
            raise ValueError(f"TFF's FedSGD needs float32 weights, found {sorted(dtypes)}.")
        return learning.build_with_devices(
            lambda: self.algorithm.build(model_fn, uplink),
            sampler.num_devices,
            max_devices=sampler.max_clients,
        )

    def _conclude(self, training: loop.Loop, evaluator: Evaluator, last: int) -> outcomes.Result:
        metrics = training.history.to_frame()
        summary = outcomes.summarize(
            metrics,
            training.history.row(last),
            float(training.untrained["test_loss"]),
            self.dataset.num_outputs,
        )
        summary |= {"classes": self.dataset.classes, "features": self.dataset.features}
        model = export.wrap_for_raw_inputs(
            evaluator.model, self.dataset, evaluator.output_activation
        )
        channel, *_ = *stages.find_channels(self.aggregator), self.channel
        title = outcomes.title(self.dataset.name, self.algorithm, len(self.clients), channel)
        return outcomes.Result(title, metrics, summary, model, training.state)
