"""Importing TFF, in new processes where the order of imports matters."""

import os
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_air as air
from tff_air.stack import StackError, environment, quiet

current_only = pytest.mark.skipif(environment.is_classic(), reason="concerns the current stack")
needs_start_up_hook = pytest.mark.skipif(
    not Path(sysconfig.get_path("purelib"), "tff_air.pth").exists(),
    reason="tff_air is not installed in this Python",
)


@needs_start_up_hook
def test_importing_tff_first_is_silent_and_skips_what_is_seldom_used(new_process):
    output = new_process("""
        import tensorflow_federated as tff, tff_air
        import gc, sys, warnings
        import tensorflow as tf

        @tf.function(jit_compile=True)
        def double(x):
            return 2 * x

        assert double(tf.constant(21.0)) == 42
        assert tf.keras.Model.__module__.endswith("engine.training"), "not Keras 2"
        assert gc.isenabled()
        slow = {"tensorflow_probability", "scipy.stats", "sklearn", "matplotlib", "keras.src.ops"}
        assert not slow & set(sys.modules), slow & set(sys.modules)
        warnings.warn_explicit("mine", UserWarning, "user.py", 1)
    """)
    assert output == "user.py:1: UserWarning: mine\n"


def test_tensorflow_can_first_be_imported_inside_an_absl_main(new_process):
    output = new_process("""
        from absl import app
        import tff_air as air

        def main(argv):
            keras = air.stack.keras
            import tensorflow as tf

            keras.Sequential([keras.Input((2, 2)), keras.layers.Flatten()])

            @tf.function
            def traced():
                print(tf.compat.v1.executing_eagerly_outside_functions())

            traced()

        app.run(main)
    """)
    assert output == "True\n"


def test_importing_the_package_loads_no_tensorflow(new_process):
    output = new_process("""
        import sys, tff_air as air
        print({"radio", "runtime", "stack"} <= set(dir(air)), hasattr(air, "radar"))
        print("tensorflow" in sys.modules, "numpy" in sys.modules)
    """)
    assert output == "True False\nFalse False\n"


@pytest.mark.slow
def test_a_chosen_log_level_is_kept(new_process):
    output = new_process(
        """
        import tff_air, tensorflow as tf
        tf.function(tf.exp, jit_compile=True)(tf.ones(2))
        """,
        TF_CPP_MIN_LOG_LEVEL="0",
    )
    assert "Compiled cluster using XLA" in output


def test_importing_tff_second_is_silent_and_its_worker_ends_with_the_process(new_process):
    output = new_process("""
        import atexit, time
        # This runs last, and gives gRPC's threads the time to complain.
        atexit.register(time.sleep, 1)

        import tff_air, tensorflow_federated as tff
        import psutil

        assert tff.tensorflow.computation(lambda: 3)() == 3
        [worker] = psutil.Process().children()
        print(worker.pid)
    """)
    assert not Path("/proc", str(int(output))).exists()


@current_only
def test_parts_that_are_kept_from_loading_say_so():
    import tensorflow_privacy

    with pytest.raises(StackError, match=r"tff\.jax is kept from loading.*classic"):
        tff.jax.computation(lambda: 1)
    with pytest.raises(StackError, match="Vizier"):
        tff.learning.programs.train_model_with_vizier(study=None)
    with pytest.raises(StackError, match="DNNClassifier"):
        tensorflow_privacy.DNNClassifier([4], [])
    with pytest.raises(StackError, match=r"tensorflow_privacy\.v1"):

        class Optimizer(tensorflow_privacy.v1.DPAdamGaussianOptimizer):
            pass


@pytest.mark.skipif(not environment.is_classic(), reason="concerns the classic stack")
def test_the_classic_stack_keeps_all_its_parts():
    computation = tff.jax.computation(lambda x: x + 1, np.int32)
    assert str(computation.type_signature) == "(int32 -> int32)"


def test_deferred_libraries_load_when_tff_needs_them():
    import dp_accounting
    import tensorflow_privacy

    # The discrete Gaussian needs TensorFlow Probability, here while a graph is being traced.
    query = tensorflow_privacy.DiscreteGaussianSumQuery(l2_norm_bound=10.0, stddev=3.0)

    @tf.function
    def noise():
        return query.get_noised_result(tf.zeros(4000, tf.int32), query.initial_global_state())[0]

    # Nine standard errors, as this sampler takes no seed.
    assert np.std(noise()) == pytest.approx(3, rel=0.1)

    # The tree needs `distutils.version`.
    tree = tensorflow_privacy.TreeRangeSumQuery.build_central_gaussian_query(100.0, 0.0)
    state = tree.initial_global_state()
    record = tree.preprocess_record(tree.derive_sample_params(state), tf.constant([1.0, 2.0]))
    assert tree.get_noised_result(record, state)[0].to_list() == [[3], [1, 2]]

    # ε of one Gaussian mechanism with σ = 1 at δ = 1e-5, from its exact privacy profile.
    accountant = dp_accounting.pld.PLDAccountant().compose(dp_accounting.GaussianDpEvent(1.0))
    assert accountant.get_epsilon(1e-5) == pytest.approx(4.3772, abs=1e-3)


@pytest.mark.slow
def test_model_optimization_is_whole_when_a_user_imports_it(new_process):
    output = new_process("""
        import tff_air, tensorflow_federated
        import tensorflow_model_optimization as tfmot
        print(tfmot.sparsity.keras.prune_low_magnitude.__name__)
    """)
    assert output.endswith("prune_low_magnitude\n")


def test_the_exported_keras_is_the_one_that_tff_uses():
    assert air.stack.keras.Model is tf.keras.Model
    assert air.stack.federated.CLIENTS is tff.CLIENTS


def test_native_log_filter_keeps_other_output(capfd, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    with quiet.filter_native_log():
        os.write(2, b"I0000 00:00:17.8 14 cudart_stub.cc:31] Could not find cuda drivers\nkept\n")
    assert capfd.readouterr().err == "kept\n"
