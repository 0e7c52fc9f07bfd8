import math

import numpy as np
import pytest
import tensorflow as tf

from tff_air import radio


def test_the_default_channel_is_ideal():
    channel = radio.Channel()
    np.testing.assert_array_equal(channel.draw_gains([3], [0, 0]), [1, 1, 1])
    assert (channel.features, channel.lasting_parts) == ([], [])


def test_gains_of_the_wrong_shape_are_refused():
    class Careless(radio.Fading):
        def sample(self, shape, seed):
            return tf.ones([3])

    with pytest.raises(ValueError, match=r"Careless.*shape"):
        radio.Channel(Careless()).draw_gains([], [0, 0])


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("fading", "rayleigh"),
        ("fading", radio.Rayleigh),
        ("fading", radio.StableNoise(1.5)),
        ("interference", 1e-3),
    ],
)
def test_parts_of_the_wrong_kind_are_refused(argument, value):
    with pytest.raises(TypeError, match=f"`{argument}` must be None or an instance"):
        radio.Channel(**{argument: value})


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        *(("alpha", bad, ValueError) for bad in (0, 2.5, math.nan)),
        *(("scale", bad, ValueError) for bad in (-1, math.inf)),
        ("alpha", [1.5], TypeError),
        ("scale", None, TypeError),
    ],
)
def test_bad_noise_is_refused_when_it_is_made(argument, value, error):
    with pytest.raises(error, match=f"`{argument}`"):
        radio.StableNoise(**{"alpha": 1.5, argument: value})
