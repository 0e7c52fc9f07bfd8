import pytest
import tensorflow_federated as tff

from tff_air.learning import self_test
from tff_air.stack import keras


def test_wrong_step_fails_the_self_test(monkeypatch):
    build_sgdm = tff.learning.optimizers.build_sgdm
    monkeypatch.setattr(tff.learning.optimizers, "build_sgdm", lambda rate: build_sgdm(1.01 * rate))
    with pytest.raises(RuntimeError, match="gave the weights"):
        self_test.check_round(keras)
