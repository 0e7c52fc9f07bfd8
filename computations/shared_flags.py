"""The one definition of each flag that several commands take.

A command has only the flags that its modules ask for. It may give one a default of its own, in its
`DEFAULTS`, but never another meaning.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from absl import flags

from tff_air.computations import choices

# A flag belongs to the module that first takes it, and `--help` lists it there.
flags.disclaim_key_flags()

MAX_ROUNDS = 10**6
MAX_CLIENTS = 2**31 - 1
_Definition = Callable[[str], flags.FlagHolder]


def _count(default: int | None, description: str, most: int) -> _Definition:
    return lambda name: flags.DEFINE_integer(name, default, description, 1, most)


def _number(
    default: float | None, description: str, rule: Callable[[float], bool], message: str
) -> _Definition:
    def define(name: str) -> flags.FlagHolder:
        flag = flags.DEFINE_float(name, default, description)
        choices.require(flag, rule, message)
        return flag

    return define


def _of(define: Callable[..., flags.FlagHolder], *arguments: Any) -> _Definition:
    return lambda name: define(name, *arguments)


_DEFINITIONS: dict[str, _Definition] = {
    "total_rounds": _count(300, "The rounds of a run.", MAX_ROUNDS),
    "rounds_per_eval": _count(10, "Rounds between tests. The last is always tested.", MAX_ROUNDS),
    "rounds_per_checkpoint": _count(50, "The most rounds that a killed run repeats.", MAX_ROUNDS),
    "num_clients": _count(
        None,
        "The clients, or devices. If unset, all that the data names, or else 100.",
        MAX_CLIENTS,
    ),
    "clients_per_round": _count(
        None,
        "Clients in each round: in the mean if it is private, and at most if devices come and go. "
        "If unset, training takes all.",
        10**7,
    ),
    "min_cohort": _count(1, "A round in which fewer are heard is abandoned.", MAX_CLIENTS),
    "entries": _count(None, "The length of an update.", 10**9),
    "features": _count(10, "The inputs of each generated example.", 10**4),
    "trials": _count(300, "Independent repeats behind each measurement.", 10**6),
    "train_examples": _count(None, "How many examples to train on. If unset, all.", 10**9),
    "client_batch_size": _count(32, "Examples in a batch.", 10**7),
    "client_learning_rate": _of(choices.positive_float, 0.1, "Of the clients' local steps."),
    "server_learning_rate": _of(
        choices.positive_float,
        None,
        "Of the server's step. If unset, sgd takes 0.1 with fed_sgd and 1 with fed_avg. momentum "
        "takes 0.1, adam and yogi 0.01, adagrad_ota 0.03 and adam_ota 0.003.",
    ),
    "model": _of(flags.DEFINE_enum, "mlp", ["mlp", "cnn"], "The Keras model."),
    "diagnostics": _of(
        flags.DEFINE_boolean,
        True,
        "Measure the aggregate's true error, which no real receiver could know.",
    ),
    "alpha": _number(
        1.5,
        "The interference's tail index, in (0, 2]: 2 is Gaussian, and less is heavier.",
        lambda alpha: 0 < alpha <= 2,
        "it must lie in (0, 2]",
    ),
    "alphas": _of(flags.DEFINE_list, None, "Tail indices to compare. If unset, some usual ones."),
    "interference_scale": _number(
        None,
        "In the units of the mean update, or of a device's mean amplitude on a link that is given "
        "by its SNR. If unset, 0.001. 0 is no interference.",
        lambda scale: 0 <= scale < math.inf,
        "it must be finite, and at least 0",
    ),
    "inversion_threshold": _of(
        flags.DEFINE_float,
        0.1,
        "For truncated_inversion, cotaf, majority_vote, masks and private runs: a device is silent "
        "where |h|² is less.",
        1e-4,
    ),
    "target_epsilon": _of(
        choices.positive_float, None, "The ε of differential privacy that a whole run may spend."
    ),
    "target_delta": _number(
        1e-5,
        "The δ that goes with ε. 0 is pure privacy.",
        lambda delta: 0 <= delta < 1,
        "it must lie in [0, 1)",
    ),
    "label_noise_rate": _number(
        0.0,
        "The chance that a client's label is changed.",
        lambda share: 0 <= share <= 1,
        "it must lie in [0, 1]",
    ),
    "confidence": _of(flags.DEFINE_float, 0.95, "Of each interval or bound.", 0.5, 1 - 1e-9),
    "vary": _of(flags.DEFINE_list, ["snr_db"], "What a horizontal axis varies."),
    "values": _of(flags.DEFINE_list, None, "The values on one axis. If unset, some usual ones."),
    "dataset": _of(
        flags.DEFINE_string,
        "digits",
        "To learn from: digits, mnist, fashion_mnist, mnist_writers, or the path of your own .npz "
        "or CSV file. As a stream: generated, elec2, gas_drift, or a CSV file.",
    ),
    "data_dir": _of(
        flags.DEFINE_string, None, "The folder of the data's files. If unset, MNIST is downloaded."
    ),
    "label_column": _of(
        flags.DEFINE_string, None, "The column to predict: label, target, class, or else the last."
    ),
    "client_column": _of(
        flags.DEFINE_string, None, "The column that names clients: client or client_id, if there."
    ),
    "ignore_columns": _of(flags.DEFINE_list, None, "Columns that are not inputs."),
    "column": _of(flags.DEFINE_string, None, "The column to read, if there are several."),
    "decimal_mark": _of(
        flags.DEFINE_enum, None, [".", ","], "Needed if nothing in a CSV tells what 1,500 means."
    ),
    "encoding": _of(
        flags.DEFINE_string,
        None,
        "The code page of text files that are not UTF-8 or UTF-16, such as cp1252 or gbk.",
    ),
    "drop_incomplete_rows": _of(
        flags.DEFINE_boolean, False, "Skip the rows of a table that lack a value that is used."
    ),
    "dry_run": _of(flags.DEFINE_boolean, False, "Only say what would be done."),
}
_table_reader_count = 0


@functools.cache
def take(name: str) -> flags.FlagHolder:
    """Makes this one of the command's flags."""
    return _DEFINITIONS[name](name)


def take_all(*names: str) -> dict[str, flags.FlagHolder]:
    return {name: take(name) for name in names}


def take_reader_flags() -> dict[str, flags.FlagHolder]:
    """Returns the flags of every command that reads a table, by the readers' parameter names."""
    global _table_reader_count
    _table_reader_count += 1
    return take_all("decimal_mark", "encoding", "drop_incomplete_rows")


def count_table_readers() -> int:
    """Returns how many of the command's flag modules have taken the reader flags."""
    return _table_reader_count
