"""Flags that choose a federated statistic, and the files that it is computed on."""

from typing import Any

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, shared_flags

_OF_WORDS = ["word_counts", "frequent_words"]

STATISTIC = flags.DEFINE_enum(
    "statistic",
    "mean",
    ["mean", "fraction", "histogram", "quantiles", *_OF_WORDS],
    "fraction is of the rows over --threshold. word_counts counts --words, and frequent_words "
    "finds the most used ones that are not among them.",
)
DATA = flags.DEFINE_string(
    "data", None, "A folder or a quoted pattern, with one file for each client. Or a file of plays."
)
_COLUMN = shared_flags.take("column")
_CLIENTS_BY = flags.DEFINE_enum(
    "clients_by",
    None,
    ["file", "speaker"],
    "speaker reads plays. By default file, or speaker for a single .txt file and no --column.",
)
_READER = shared_flags.take_reader_flags()
_THRESHOLD = flags.DEFINE_float("threshold", None, "For fraction: rows strictly above it count.")
RANGE = flags.DEFINE_list(
    "value_range",
    None,
    "LOW,HIGH. Values outside it are clipped, or counted apart by a histogram. Where one is "
    "needed, it is by default from the clients' least value to their greatest.",
)
_BINS = flags.DEFINE_integer(
    "bins", None, "By default 20 for a histogram, and 64 for quantiles in noise.", lower_bound=1
)
_LEVELS = flags.DEFINE_list("quantiles", None, "From 0 to 1. By default 0.1,0.25,0.5,0.75,0.9.")
_WORD_LIST = {
    "words": flags.DEFINE_list("words", None, "The words to count, or those already known."),
    "path": flags.DEFINE_string("words_file", None, "A text file of more such words."),
}
_DISCOVERY = {
    "top": flags.DEFINE_integer("top_words", 20, "How many frequent words to report.", 1),
    "min_clients": flags.DEFINE_integer(
        "min_clients_per_word", 2, "A word is reported only if this many clients use it.", 1
    ),
    "words_per_client": flags.DEFINE_integer(
        "words_per_client", None, "Each sends only its most frequent ones. By default all.", 1
    ),
    "capacity": flags.DEFINE_integer(
        "sketch_capacity", None, "In distinct words. By default it grows until they fit.", 1
    ),
}
_NEEDED: dict[str, list[flags.FlagHolder]] = {
    "fraction": [_THRESHOLD],
    "word_counts": list(_WORD_LIST.values()),
}


def check() -> None:
    """Finds the mistakes that need no slow import."""
    if not DATA.value:
        raise app.UsageError("Give --data='DIR/*.csv', with one file for each client")
    needed = _NEEDED.get(STATISTIC.value, [])
    if needed and all(flag.value in (None, [], "") for flag in needed):
        names = " or ".join(f"--{flag.name}" for flag in needed)
        raise app.UsageError(f"--statistic={STATISTIC.value} needs {names}")
    choices.numbers(_LEVELS)
    if RANGE.value is not None and len(choices.numbers(RANGE)) != 2:
        raise app.UsageError(
            f"--{RANGE.name} must be two different numbers, as in --{RANGE.name}=0,120"
        )


def clients() -> Any:
    simulation, options = air.simulation, {"clients_by": _CLIENTS_BY.value}
    if STATISTIC.value in _OF_WORDS:
        options["encoding"] = _READER["encoding"].value
        return simulation.read_client_words(DATA.value, _COLUMN.value, **options)
    options |= choices.values(_READER)
    return simulation.read_client_numbers(DATA.value, _COLUMN.value, **options)


def statistic() -> Any:
    analytics, ranged = air.analytics, {"value_range": RANGE}

    def quantiles(**given: Any) -> Any:
        return analytics.Quantiles(
            **given | ({"levels": choices.numbers(_LEVELS)} if _LEVELS.value else {})
        )

    def frequent_words(words: Any = (), path: str | None = None, **given: Any) -> Any:
        return analytics.FrequentWords(_word_list(words, path), **given)

    return choices.build(
        STATISTIC,
        {
            "mean": (analytics.Mean, ranged),
            "fraction": (analytics.FractionOver, {"threshold": _THRESHOLD}),
            "histogram": (analytics.Histogram, ranged | {"bins": _BINS}),
            "quantiles": (quantiles, ranged | {"bins": _BINS, "levels": _LEVELS}),
            "word_counts": (lambda **given: analytics.WordCounts(_word_list(**given)), _WORD_LIST),
            "frequent_words": (frequent_words, _WORD_LIST | _DISCOVERY),
        },
    )


def _word_list(words: Any = (), path: str | None = None) -> list[str]:
    """Spelled as the clients' words are, or they would never match."""
    split = air.simulation.speeches.words
    for word in filter(None, words):
        if len(split(word)) != 1:
            raise app.UsageError(f"--words must list single words, and {word!r} is {split(word)}")
    text = air.files.text.read_text(path, encoding=_READER["encoding"].value) if path else ""
    return split(" ".join([*words, text]))
