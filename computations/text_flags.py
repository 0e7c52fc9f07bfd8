"""Flags that choose the text, the language model, and what it is compared with."""

from typing import Any

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, shared_flags

_CORPUS = {
    "path": flags.DEFINE_string(
        "speeches", None, "A file of speeches, each under `SPEAKER:`, or a folder of such files."
    ),
    "proxy_path": flags.DEFINE_string(
        "proxy_text",
        None,
        "Public plain text, for the vocabulary and the pre-training. By default 15% of the "
        "speakers stand in for it, and are no clients.",
    ),
    "test_path": flags.DEFINE_string(
        "test_text",
        None,
        "Other public plain text: half for validation, and half for the test. By default 20% of "
        "the speakers stand in for it, and are no clients.",
    ),
    "encoding": shared_flags.take("encoding"),
    "vocabulary_size": flags.DEFINE_integer(
        "vocabulary_size", 1000, "The proxy text's most frequent words.", 1, 50_000
    ),
    "sequence_length": flags.DEFINE_integer(
        "sequence_length", 16, "Words in a window: the most that a prediction goes by.", 1, 256
    ),
}
STUDY = {
    "width": flags.DEFINE_integer("model_width", 64, "Of the embedding and the GRU.", 1, 2048),
    "dropout": flags.DEFINE_float("model_dropout", 0.2, "Before and after the GRU.", 0, 0.99),
    "pretraining_epochs": flags.DEFINE_integer(
        "pretraining_epochs", 5, "Passes over the proxy text. 0 is no pre-training.", lower_bound=0
    ),
    "pretraining_learning_rate": choices.positive_float(
        "pretraining_learning_rate", 0.01, "Adam's, which falls to zero along a cosine."
    ),
    "ngram_order": flags.DEFINE_integer("ngram_order", 3, "Of the Kneser-Ney baseline.", 2, 4),
    "score_on": flags.DEFINE_enum(
        "score_on",
        "test",
        ["test", "validation"],
        "Take validation while you choose settings: no other held-out text is then scored.",
    ),
}
PROMPTS = flags.DEFINE_list(
    "prompts", ["my good", "i pray"], "Typed words, for which the exported model suggests three."
)


def check() -> None:
    if not _CORPUS["path"].value:
        raise app.UsageError(
            "--speeches must name your text: a file in which each speech follows an empty line "
            "and `SPEAKER:`, or a folder of such files"
        )


def corpus() -> Any:
    return choices.make((air.simulation.language.load_corpus, _CORPUS))
