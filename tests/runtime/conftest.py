import random

import numpy as np
import pytest

import tff_air as air

# isort: split
import tensorflow as tf
import tensorflow_federated as tff


@pytest.fixture(scope="module", autouse=True)
def seeded_initial_weights():
    """Keras's initialisers take their seeds from Python's generator."""
    random.seed(0)


def assert_same(ours, theirs, tolerance):
    """Equal containers, dtypes and shapes, and close numbers."""
    if isinstance(theirs, tf.data.Dataset):
        assert ours.element_spec == theirs.element_spec
        ours, theirs = list(ours.as_numpy_iterator()), list(theirs.as_numpy_iterator())
    assert type(ours) is type(theirs)
    if isinstance(theirs, tf.RaggedTensor | tf.SparseTensor):
        ours, theirs = (tf.nest.flatten(each, expand_composites=True) for each in (ours, theirs))
        assert_same([*map(np.asarray, ours)], [*map(np.asarray, theirs)], tolerance)
    elif tf.nest.is_nested(theirs):
        tf.nest.assert_same_structure(ours, theirs)
        for pair in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
            assert_same(*pair, tolerance)
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="session")
def agrees(tff_context):
    """Calls a computation on both runtimes, and gives the result if it is the same.

    `compiled` says whether every part must be compiled, or some part must not be.
    """

    def check(computation, *arguments, compiled=True, tolerance=2e-5, oracle=tff_context):
        with tff.framework.get_context_stack().install(oracle):
            theirs = computation(*arguments)
        with air.runtime.execution_context(seed=0):
            ours = computation(*arguments)
            explanation = air.runtime.explain(computation)
        assert_same(ours, theirs, tolerance)
        assert compiled in (None, explanation.compiled), explanation
        return ours

    return check
