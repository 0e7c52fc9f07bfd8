"""A keyboard's model from start to end: pre-train, train and evaluate federated, and export."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_air import files, learning, radio, runtime, simulation
from tff_air.radio import checks
from tff_air.simulation import descriptions, language, loop, results
from tff_air.simulation.language import corpus as corpora
from tff_air.simulation.language import ngrams, recall
from tff_air.stack import keras, keras_adapter
from tff_air.studies import next_word_outcomes as outcomes
from tff_air.studies.comparison import Uplink

_PRETRAINING_BATCH = 16
_PRETRAINING_EVALUATIONS = 5
_EVALUATION_BATCH = 8
# The median of these leaves little of an impulse, or of one round's fading.
_EVALUATION_ROUNDS = 9
_NOT_FOR_TRAINING = {"dataset", "model", "evaluator"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NextWord:
    """Everything that decides the numbers of a run.

    Attributes:
      corpus: From `language.load_corpus`.
      training: Arguments of `simulation.Experiment`, such as `channel`, `privacy` and `seed`. The
        `algorithm` and the `sampling` have defaults that suit this model, with and without privacy.
      width, dropout: Of `language.word_gru`.
      pretraining_epochs: Passes over the proxy text. With 0 the model starts untrained.
      pretraining_learning_rate: Adam's, which falls to zero along a cosine.
      ngram_order: Of the Kneser-Ney baseline.
      score_on: `validation` while you choose settings, so that no other held-out text is scored.
    """

    corpus: language.Corpus
    training: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    width: int = 64
    dropout: float = 0.2
    pretraining_epochs: int = 5
    pretraining_learning_rate: float = 0.01
    ngram_order: int = 3
    score_on: corpora.ScoredText = "test"

    def __post_init__(self) -> None:
        if not isinstance(self.corpus, language.Corpus):
            raise TypeError(f"`corpus` must come from `load_corpus`, found {self.corpus!r}.")
        if taken := _NOT_FOR_TRAINING.intersection(self.training):
            raise ValueError(f"`training` cannot set {sorted(taken)}: the study does.")
        checks.check_count("pretraining_epochs", self.pretraining_epochs, minimum=0)
        checks.check_positive("pretraining_learning_rate", self.pretraining_learning_rate)
        checks.check_count("ngram_order", self.ngram_order, minimum=2, maximum=ngrams.MAX_ORDER)
        # A mistake shows now, and not after the pre-training.
        self._new_model()
        self._untrained.new_sampler()
        if not self._untrained.privacy:
            self._evaluation_uplink()

    def __repr__(self) -> str:
        texts = (f"  {role}: {text}" for role, text in self._open_texts.items())
        head = f"NextWord({self.corpus.name}, {self.corpus.vocabulary}, width {self.width})"
        return "\n".join([head, *texts, f"  {self._untrained.channel}"])

    def experiment(self, model: keras.Model | None = None) -> simulation.Experiment:
        """The federated training, from this model's weights or else from new ones."""
        dataset = self.corpus.dataset(self.score_on)
        if self.training.get("privacy_seed") is not None:
            # A simulation protects nobody, so speakers may stand in for public text.
            dataset = dataclasses.replace(dataset, exposures=())
        is_private, speakers = self.training.get("privacy"), self.corpus.train.num_speakers
        server = learning.FedAdam(learning_rate=0.002 if is_private else 0.01)
        defaults: dict[str, Any] = {
            "algorithm": simulation.FedAvg(3.0, client_clip_norm=0.3, server_optimizer=server),
            "sampling": simulation.Sampling(min(50, speakers), 8, client_steps=4)
            if is_private
            else simulation.Sampling(min(10, speakers), 8, client_epochs=1),
        }
        return simulation.Experiment(
            dataset,
            model or self._new_model,
            evaluator=language.RecallEvaluator,
            **defaults | dict(self.training),
        )

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The study as JSON. Those of a private one tell nothing of the clients' text."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        texts = {role: text.checksum() for role, text in self._open_texts.items()}
        words = descriptions.digest(self.corpus.vocabulary.words)
        return own | {"corpus": texts | {"words": words}, "training": self._untrained.settings}

    def pretrain(
        self, output_dir: files.FilePath | None = None, *, progress: bool = True
    ) -> keras.Model:
        """A model that has learnt the proxy text at the server, with no channel."""
        steps = math.ceil(self.pretraining_epochs * len(self.corpus.proxy.y) / _PRETRAINING_BATCH)
        if not steps:
            return self._untrained.new_evaluator().model
        adam = learning.FedAdam(learning_rate=self.pretraining_learning_rate, epsilon=1e-5)
        # FedSGD with one client is central training, and gets checkpoints and curves.
        central = simulation.Experiment(
            self.corpus.proxy_dataset(),
            self._new_model,
            algorithm=simulation.FedSgd(
                server_optimizer=adam, server_schedule=learning.Cosine(steps + 1)
            ),
            partition=simulation.Iid(1),
            sampling=simulation.Sampling(client_batch_size=_PRETRAINING_BATCH),
            evaluator=language.RecallEvaluator,
            seed=self._untrained.seed,
            rounds_per_eval=math.ceil(steps / _PRETRAINING_EVALUATIONS),
        )
        done = central.run(
            steps, output_dir, rounds_per_checkpoint=central.rounds_per_eval, progress=progress
        )
        return self._with_weights_of(done.model)

    def evaluate_federated(self, model: keras.Model) -> dict[str, float]:
        """The recalls on the clients' held-out text, as the server hears them over the channel."""
        if self._untrained.privacy:
            raise ValueError(
                "The budget covers the training alone, so a private study evaluates on no client. "
                "To spend more, give `learning.build_federated_evaluation` a private aggregator."
            )
        names = self._untrained.clients.names
        text = self.corpus.held_out.of(names)
        if not text.num_words:
            raise ValueError("No client has held-out text: that takes five speeches or more.")
        owners = np.searchsorted(names, text.speakers)
        devices, sizes = np.unique(owners, return_counts=True)
        table = runtime.ExampleTable(text.columns)
        clients = table.cohort(np.argsort(owners, kind="stable"), sizes, _EVALUATION_BATCH)
        model = self._with_weights_of(model)
        weights = simulation.models.read_model_weights(model)
        model_fn = keras_adapter.KerasModelFn(
            model, language.NextWordLoss(), table.element_spec, copies_weights=False
        )
        with runtime.execution_context(seed=self._untrained.seed):
            process = learning.build_with_devices(
                lambda: learning.build_federated_evaluation(
                    model_fn,
                    lambda batch, output: recall.hits(batch["y"], output.predictions),
                    self._evaluation_uplink(),
                ),
                len(names),
            )
            state, heard = process.initialize(), []
            for _ in range(_EVALUATION_ROUNDS):
                output = process.next(state, weights, clients, devices)
                state = output.state
                heard.append(output.result)
        return pd.DataFrame(heard).astype(float).median().to_dict()

    def run(
        self,
        total_rounds: int,
        output_dir: files.FilePath | None = None,
        *,
        rounds_per_checkpoint: int = 50,
        progress: bool = True,
        notes: Mapping[str, Any] | None = None,
    ) -> outcomes.NextWordResult:
        """Takes all the steps, going on from any checkpoints. The arguments are an `Experiment`'s.

        The two trainings have folders of their own inside `output_dir`.
        """
        schedule = loop.Schedule(
            total_rounds, self._untrained.rounds_per_eval, rounds_per_checkpoint
        )
        with contextlib.ExitStack() as stack:
            folder = None
            if output_dir is not None:
                folder = stack.enter_context(results.open_results(output_dir, self.settings))

            @functools.cache
            def begin() -> None:
                if folder:
                    folder.begin({**dataclasses.asdict(schedule), **(notes or {})})

            def inside(name: str) -> Path | None:
                return folder.path / name if folder else None

            # An earlier summary stays until the training has agreed to go on.
            if folder and not (folder.path / results.SETTINGS).exists():
                begin()
            pretrained = self.pretrain(inside("pretraining"), progress=progress)
            trained = self.experiment(pretrained).run(
                total_rounds,
                inside("training"),
                rounds_per_checkpoint=rounds_per_checkpoint,
                progress=progress,
                on_round=[lambda row: begin()],
            )
            begin()
            model = self._with_weights_of(trained.model)
            result = outcomes.NextWordResult(
                self._scores(pretrained, model),
                trained,
                model,
                self.corpus.vocabulary,
                context_words=self.corpus.train.x.shape[1],
            )
            if folder:
                result.save(folder)
        return result

    @functools.cached_property
    def _untrained(self) -> simulation.Experiment:
        return self.experiment()

    @property
    def _open_texts(self) -> dict[str, language.Text]:
        """The texts of which a run may tell something."""
        hidden = ("train", "held_out") if self._untrained.privacy else ()
        return {role: text for role, text in self.corpus.texts.items() if role not in hidden}

    def _new_model(self) -> keras.Model:
        return language.word_gru(self.corpus.vocabulary, self.width, self.dropout)

    def _with_weights_of(self, model: keras.Model) -> keras.Model:
        """A model that gives logits, whatever was wrapped around the other."""
        bare = self._new_model()
        bare.set_weights(model.get_weights())
        return bare

    def _evaluation_uplink(self) -> Any:
        """Compression and receivers are made for long updates, and would distort three numbers."""
        training = self._untrained
        aggregator: Any = training.aggregator
        scheme = getattr(aggregator, "keywords", {}).get("transceiver")
        if scheme and isinstance(scheme.encoding, radio.MajorityVote):
            # The sign of a recall tells nothing.
            linear = dataclasses.replace(scheme, encoding=radio.Bounded())
            aggregator = functools.partial(aggregator, transceiver=linear)
        return Uplink(training.channel, aggregator=aggregator).factory(training.seed)

    def _scores(self, pretrained: keras.Model, trained: keras.Model) -> pd.DataFrame:
        texts, vocabulary = self._open_texts, self.corpus.vocabulary
        sources = {"proxy": texts["proxy"]}
        scored: dict[str, language.Text] = {self.score_on: self.corpus.scored(self.score_on)}
        if "train" in texts:
            clients = self._untrained.clients.names
            sources["all"] = texts["proxy"] + texts["train"].of(clients)
            held_out = texts["held_out"].of(clients)
            if self.score_on == "test" and held_out.num_words:
                scored["held_out"] = held_out
        widest = list(sources)[-1]
        scorers: dict[tuple[str, str], Any] = {
            ("unigram", widest): language.NGram(sources[widest], vocabulary, 1).score,
            **{
                (f"{self.ngram_order}-gram", name): language.NGram(
                    source, vocabulary, self.ngram_order
                ).score
                for name, source in sources.items()
            },
            (outcomes.PRETRAINED, "proxy"): functools.partial(recall.score, pretrained),
            (outcomes.FEDERATED, "all"): functools.partial(recall.score, trained),
        }
        rows = []
        for role, text in scored.items():
            about = {"text": role, "words": text.num_words, "unknown_share": text.unknown_share}
            rows += [
                {"predictor": predictor, "trained_on": source, **about, **score(text)}
                for (predictor, source), score in scorers.items()
            ]
        if "held_out" in scored:
            heard = {"predictor": outcomes.FEDERATED, "trained_on": "all", "text": outcomes.HEARD}
            rows.append(heard | self.evaluate_federated(trained))
        return pd.DataFrame(rows).astype({"words": "Int64"})
