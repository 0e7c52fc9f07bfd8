"""Our clients in the form that TFF's own simulation tools take."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air.simulation.partitions import Clients


class ArrayClientData(tff.simulation.datasets.ClientData):
    """Each client's examples, as `OrderedDict(x=..., y=...)`."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._places = {str(name): place for place, name in enumerate(clients.names)}

    @property
    def client_ids(self) -> list[str]:
        return list(self._places)

    @property
    def element_type_structure(self) -> Any:
        return self._map_columns(lambda column: tf.TensorSpec(column.shape[1:], column.dtype))

    def create_tf_dataset_for_client(self, client_id: str) -> tf.data.Dataset:
        # The serializable form would copy every client's examples for each one.
        if client_id not in self._places:
            raise ValueError(f"`client_id` must be one of `client_ids`, found {client_id!r}.")
        rows = self._clients.rows_of(self._places[client_id])
        return tf.data.Dataset.from_tensor_slices(self._map_columns(lambda column: column[rows]))

    @property
    def serializable_dataset_fn(self) -> Callable[[tf.Tensor], tf.data.Dataset]:
        def client_dataset(client_id: tf.Tensor) -> tf.data.Dataset:
            clients = self._clients
            place = tf.where(tf.equal(self.client_ids, client_id))[0, 0]
            start, size = tf.gather(clients.starts, place), tf.gather(clients.sizes, place)
            rows = tf.constant(clients.rows)[start : start + size]
            return tf.data.Dataset.from_tensor_slices(
                self._map_columns(lambda column: tf.gather(column, rows))
            )

        return client_dataset

    def _map_columns(self, function: Callable[[np.ndarray], Any]) -> Any:
        columns = self._clients.dataset.train
        return collections.OrderedDict((name, function(c)) for name, c in columns.items())
