import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.stack import Keras3Error, check_keras_model, environment, keras

SPEC = (tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1]))
ADVICE = "Keras 3.*tff_air.learning.from_keras_model"


def linear_model(library):
    return library.Sequential([library.Input((2,)), library.layers.Dense(1)])


@pytest.fixture
def keras_3():
    if environment.is_classic():
        pytest.skip("the classic stack has no Keras 3")
    import keras

    return keras


def test_keras_2_models_pass():
    loss = keras.losses.MeanSquaredError()
    check_keras_model(linear_model(keras))
    model = tff.learning.models.from_keras_model(linear_model(keras), loss=loss, input_spec=SPEC)
    assert [variable.shape for variable in model.trainable_variables] == [(2, 1), (1,)]
    for given in (linear_model(keras), lambda: linear_model(keras)):
        functional = tff.learning.models.functional_model_from_keras(given, loss, SPEC)
        assert [weight.shape for weight in functional.initial_weights[0]] == [(2, 1), (1,)]


def test_a_subclass_of_a_keras_3_model_is_refused(keras_3):
    class Mine(keras_3.Model):
        pass

    with pytest.raises(Keras3Error, match=f"Mine.*{ADVICE}"):
        check_keras_model(Mine())


def test_tff_from_keras_model_accepts_a_keras_3_model_or_loss(keras_3):
    for model_keras, loss_keras in (keras_3, keras), (keras, keras_3):
        model = linear_model(model_keras)
        converted = tff.learning.models.from_keras_model(
            model, loss_keras.losses.MeanSquaredError(), SPEC
        )
        x = tf.ones([1, 2])
        output = converted.forward_pass((x, model(x) + 3))
        assert float(output.loss) == pytest.approx(9)


def test_tff_functional_model_rejects_keras_3(keras_3):
    convert, loss = tff.learning.models.functional_model_from_keras, keras.losses.MeanSquaredError()
    for model in linear_model(keras_3), lambda: linear_model(keras_3):
        with pytest.raises(Keras3Error, match=f"Sequential.*{ADVICE}"):
            convert(model, loss, SPEC)
    with pytest.raises(Keras3Error, match=f"MeanSquaredError.*{ADVICE}"):
        convert(linear_model(keras), keras_3.losses.MeanSquaredError(), SPEC)


TF_KERAS_SCRIPT = """
{imports}
import os, numpy as np, tensorflow as tf, tensorflow_federated as tff, tff_air as air
from tensorflow.keras.layers import Dense

model = tf.keras.Sequential([tf.keras.Input((2,)), Dense(1)])
spec = (tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1]))
converted = tff.learning.models.from_keras_model(model, tf.losses.MeanSquaredError(), spec)
assert len(converted.trainable_variables) == 2
assert issubclass(tff.learning.metrics.NumExamplesCounter, air.stack.keras.metrics.Metric)
model.compile(tf.keras.optimizers.Adam(), "mse", run_eagerly=True)
model.fit(np.ones((2, 2)), np.ones((2, 1)), verbose=0)
print(tf.keras.Model.__module__.partition(".")[0], os.environ["TF_USE_LEGACY_KERAS"])
"""


@pytest.mark.usefixtures("keras_3")
@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [
        ("import tensorflow; tensorflow.losses.Loss; import tff_air", {}, "tf_keras 1"),
        ("import tensorflow; import keras; import tff_air", {}, "keras 0"),
        ("import tff_air", {"TF_USE_LEGACY_KERAS": "0"}, "keras 0"),
        pytest.param("import tff_air; import keras", {}, "keras 0", marks=pytest.mark.slow),
        pytest.param(
            "from tensorflow.keras import layers; import tff_air",
            {},
            "keras 0",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_tf_keras_is_keras_2_unless_the_program_uses_keras_3(
    new_process, imports, variables, expected
):
    output = new_process(TF_KERAS_SCRIPT.format(imports=imports), **variables)
    assert output.splitlines()[-1] == expected
