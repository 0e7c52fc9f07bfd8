import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow_federated as tff
from scipy import sparse

import tff_air as air
from tff_air.simulation.fingerprints import fingerprint

NOTEBOOK = """
import logging
import numpy as np

RATE, UNUSED, DATA, LOG = 0.1, 1, np.arange(50.0), logging.getLogger("mine")

class Scaler:
    offset = 3
    def __init__(self, factor):
        self.factor = factor
    def __call__(self, x):
        return self.factor * x + self.offset

SCALE = Scaler(2)

def helper(x):
    return helper(x - 1) if x else [RATE * v for v in DATA]

def function(seed, kind="a"):
    LOG.info("Starting")  # a comment
    return SCALE(helper(seed)[0]) if kind in {"a", "b", "c", "d"} else None
"""


def of_notebook(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return fingerprint(names["function"])


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("0.1", "0.2", True),
        ("50.0", "51.0", True),
        ("x - 1", "x + 1", True),
        ('kind="a"', 'kind="b"', True),
        ("Scaler(2)", "Scaler(3)", True),
        ("offset = 3", "offset = 4", True),
        ("factor * x", "factor / x", True),
        ("0.1, 1,", "0.1, 2,", False),
        ("a comment", "another\n\n", False),
    ],
)
def test_it_follows_the_code_and_all_that_the_code_reads(old, new, matters):
    assert (of_notebook(NOTEBOOK) != of_notebook(NOTEBOOK.replace(old, new))) == matters


def test_it_is_the_same_in_another_process():
    script = f"{NOTEBOOK}\nfrom {fingerprint.__module__} import *\nprint(fingerprint(function))"
    environment = {"PYTHONHASHSEED": "1", "PYTHONPATH": str(Path(air.__file__).parents[1])}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
    assert output.decode().strip() == of_notebook(NOTEBOOK)


def import_module_source(directory, source):
    path = directory / f"module_{len(list(directory.iterdir()))}.py"
    path.write_text(source)
    return runpy.run_path(str(path), run_name="__main__"), path


RECEIVER = """
result = 1

class Receiver:
    _FLOOR = 0.5
    def __init__(self):
        self.result = 2
    @staticmethod
    def get_gain():
        return 3
    def receive(self, x):
        return max(self.result * self.get_gain() * x, self._FLOOR)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("0.5", "0.6", True),
        ("= 2", "= 4", True),
        ("return 3", "return 4", True),
        ("max(", "min(", True),
        ("result = 1", "result = 5", False),
        ("(self, x):", '(self, x: float) -> float:\n        "Docstring."  # comment\n', False),
    ],
)
def test_a_class_counts_by_its_syntax_tree(tmp_path, old, new, is_changed):
    before, after = (
        fingerprint(import_module_source(tmp_path, source)[0]["Receiver"]())
        for source in (RECEIVER, RECEIVER.replace(old, new))
    )
    assert (before != after) == is_changed


def test_fingerprint_of_source_is_the_same_in_every_python_version(tmp_path):
    """Stored runs depend on this value, which Python 3.11 and 3.14 both give."""
    names, _ = import_module_source(tmp_path, RECEIVER)
    assert fingerprint(names["Receiver"]())[:12] == "a0c1624fec3c"


def test_loaded_code_counts_and_not_a_later_edit_of_its_file(tmp_path):
    names, path = import_module_source(tmp_path, RECEIVER)
    edited = RECEIVER.replace("return 3", "return 40")
    path.write_text(edited)
    edited_names, _ = import_module_source(tmp_path, edited)
    assert fingerprint(names["Receiver"]) != fingerprint(edited_names["Receiver"])


def test_a_named_file_counts_by_its_content(tmp_path):
    path = tmp_path / "gain.txt"
    digests = []
    for content in "1", "2", "1":
        path.write_text(content)
        digests.append(fingerprint(lambda: path.read_text()))
    assert digests[0] == digests[2] != digests[1]


def keras_model(n):
    model = air.stack.keras.Sequential([air.stack.keras.layers.Dense(1, input_shape=[1])])
    model.set_weights([np.full((1, 1), n), np.zeros(1)])
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda: n,
        lambda n: functools.partial(pow, n),
        lambda n: Path(str(n)),
        lambda n: pd.DataFrame({"a": [0] * 99 + [n] + [0] * 99, "b": "text"}),
        lambda n: sparse.csr_matrix([[n]]),
        np.random.default_rng,
        lambda n: air.radio.Channel(air.radio.Rician(n)),
        lambda n: air.simulation.Experiment(air.simulation.Dataset.from_arrays([n, 0], [0, 1])),
        keras_model,
        lambda n: air.aggregators.OverTheAirMeanFactory(air.radio.Channel(), seed=n),
        lambda n: tff.aggregators.clipping_factory(float(n), tff.aggregators.MeanFactory()),
        lambda n: air.stack.keras.layers.Lambda(lambda x: n * x),
    ],
)
def test_equal_values_agree_and_others_differ(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))
