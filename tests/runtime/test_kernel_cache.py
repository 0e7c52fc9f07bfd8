"""The kernel cache is bounded, and evicting from it changes no result."""

import gc
import weakref

import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.runtime import kernel_contexts, kernels


@pytest.fixture
def small_cache(monkeypatch, air_runtime):
    """An empty cache of three contexts with two kernels each."""
    monkeypatch.setattr(kernels, "_kernels", {})
    monkeypatch.setattr(kernels, "_contexts", [])
    monkeypatch.setattr(kernels, "_MAX_CONTEXT_COUNT", 3)
    monkeypatch.setattr(kernel_contexts, "_MIN_KERNEL_COUNT", 2)
    monkeypatch.setattr(kernel_contexts, "_TARGET_BYTES", 0)


def run_sizes(sizes):
    """Runs one computation for each vector size, and returns the number of compilations."""
    initial_count = air.runtime.compilations()
    for size in sizes:
        square = tff.tensorflow.computation(lambda x: x * x, tff.TensorType(np.float32, [size]))
        vector = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(square(vector), vector**2)
    return air.runtime.compilations() - initial_count


def test_least_recently_used_context_is_evicted(small_cache):
    assert run_sizes(range(1, 7)) == 6
    assert run_sizes([3, 4, 5, 6, 1]) == 0
    assert run_sizes([7]) == 1
    assert run_sizes([1, 2, 5, 6, 7]) == 0
    assert run_sizes([3]) == 1


def test_working_set_is_cached_again_after_evictions(small_cache):
    working_set = [1, 3, 5, 7]
    run_sizes(range(1, 9))
    compilation_counts = [run_sizes(working_set) for _ in range(4)]
    assert compilation_counts[0] > 0
    assert compilation_counts[-1] == 0


def test_eviction_deletes_the_tensorflow_context(small_cache):
    run_sizes(range(1, 7))
    first_context = weakref.ref(kernels._contexts[0]._context)
    gc.collect()
    thread_count = psutil.Process().num_threads()
    run_sizes(range(7, 19))
    gc.collect()
    assert first_context() is None
    # XLA's cache owns 10 threads, so six leaked caches would add 60.
    assert psutil.Process().num_threads() < thread_count + 10


def test_function_and_outputs_outlive_an_eviction(small_cache):
    vector = tf.constant([1.0, 2.0])
    traced = tf.function(lambda x: [x + 1], jit_compile=True).get_concrete_function(vector)
    function, graph = kernels._load_kernel(traced).function, weakref.ref(traced.graph)
    del traced
    run_sizes(range(1, 9))
    (output,) = function([vector])
    del function
    gc.collect()
    assert graph() is None
    assert output.device.endswith("CPU:0")
    np.testing.assert_array_equal(2 * output, [4, 6])
