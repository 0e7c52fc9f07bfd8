"""What processes share whose clients send the gradient over all of their data."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tff_air import radio
from tff_air.radio import checks

# Takes the parameters and a batch. Gives one loss for each example.
Losses: TypeAlias = Callable[[Any, Any], tf.Tensor]


def batch_gradient(losses: Losses, parameters: Any, batch: Any) -> tuple[Any, tf.Tensor]:
    """The gradient of the batch's summed loss, and each example's loss."""
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        each = losses(parameters, batch)
        loss = tf.reduce_sum(each)
    gradient = tape.gradient(loss, parameters, unconnected_gradients="zero")
    return tf.nest.map_structure(tf.convert_to_tensor, gradient), each


def local_sums(losses: Losses, parameters: Any, data: tf.data.Dataset) -> tuple[Any, Any, Any]:
    """The gradient, the loss and the number of examples, each summed over a client's batches."""

    def add_batch(sums: Any, batch: Any) -> Any:
        gradient, each = batch_gradient(losses, parameters, batch)
        terms = gradient, tf.reduce_sum(each), tf.reduce_sum(tf.ones_like(each))
        return tf.nest.map_structure(tf.add, sums, terms)

    return data.reduce((tf.nest.map_structure(tf.zeros_like, parameters), 0.0, 0.0), add_batch)


def update_bound(channel: radio.Channel, transceiver: radio.Transceiver) -> float:
    """The norm that is sent at full power. Refuses a link whose power cannot be turned down."""
    checks.check_part("channel", channel, radio.Channel, "Channel()", optional=False)
    checks.check_part(
        "transceiver", transceiver, radio.Transceiver, "Transceiver()", optional=False
    )
    if channel.budget is None:
        raise ValueError(
            "This process sets the transmit power, so the channel needs a `budget`, such as "
            "`radio.LinkBudget(snr_db=10)`."
        )
    if not isinstance(transceiver.encoding, radio.Bounded):
        raise ValueError(
            "This process sets the transmit power, so the encoding must be `radio.Bounded`, "
            f"found {transceiver.encoding}."
        )
    return float(transceiver.encoding.update_bound or 1.0)
