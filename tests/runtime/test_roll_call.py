import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import runtime

LABELS = tff.FederatedType(np.int64, tff.CLIENTS)


@tff.federated_computation(LABELS)
def look_up_own_label(labels):
    places, listed, count = runtime.roll_call(labels, 4, "Too many.")
    gather = tff.tensorflow.computation(lambda listed, place: tf.gather(listed, place))
    return tff.federated_map(gather, (tff.federated_broadcast(listed), places)), count


@pytest.mark.parametrize("labels", [[7], [5, 5, 9, 2]])
def test_each_client_finds_its_own_row(agrees, labels):
    found, count = agrees(look_up_own_label, labels)
    assert (found, count) == (labels, len(labels))


def test_too_many_clients_are_refused(any_runtime):
    with pytest.raises(Exception, match="Too many"):
        look_up_own_label([1, 2, 3, 4, 5])


def test_an_array_can_hold_the_clients_values(air_runtime):
    assert look_up_own_label(np.array([3, 1], np.int32))[0] == [3, 1]
    for wrong in np.array([0.5]), np.zeros([2, 2], int):
        with pytest.raises(TypeError, match="Expected a value of type int64"):
            look_up_own_label(wrong)


def test_training_waits_for_an_earlier_exchange_so_that_no_update_is_kept(air_runtime):
    data = tff.SequenceType(np.float32)

    @tff.tensorflow.computation(data)
    def train(examples):
        total = examples.reduce(0.0, tf.add)
        return tf.fill([100], total), total

    @tff.federated_computation(tff.FederatedType(data, tff.CLIENTS), LABELS)
    def run_round(datasets, labels):
        update, loss = tff.federated_map(train, datasets)
        places = runtime.roll_call(labels, 4, "Too many.").places
        scale = tff.tensorflow.computation(lambda x, place: x * tf.cast(place, tf.float32))
        return tff.federated_sum(tff.federated_map(scale, (update, places))), tff.federated_sum(
            loss
        )

    total, loss = run_round([[1.0, 2.0], [4.0], [8.0]], [0, 0, 0])
    assert (total[0], loss) == (20, 15)
    stages = air_runtime.plan(run_round).sequencer.stages
    kept = [leaf.spec.shape for stage in stages if stage.at_clients for leaf in stage.kept]
    assert kept == [()]
