"""The past examples that each device keeps, to train on them again."""

import numpy as np
from scipy.spatial import distance

from tff_air.analytics.drift import batches
from tff_air.analytics.drift.batches import Batch

_MOST_COMPARED = 256


class Memory:
    """A uniform sample of each device's past: its examples with the smallest random keys."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity, self._rng = capacity, rng
        self._kept: list[Batch] = []
        self._keys = np.zeros(0)

    def with_past(self, batch: Batch) -> Batch:
        return batches.joined([batch, *self._kept])

    def add(self, batch: Batch) -> None:
        if not self._capacity:
            return
        keys = self._rng.random(len(batch))
        for kept in self._kept:
            # Most examples of a long stream cannot get in, and need not be sorted.
            full = kept.sizes == self._capacity
            largest = np.ones(batch.num_clients)
            largest[full] = self._keys[kept.splits[1:][full] - 1]
            may_enter = keys < largest[batch.owners]
            batch, keys = batch.take(may_enter), keys[may_enter]
        both, keys = batches.stacked([*self._kept, batch]), np.concatenate([self._keys, keys])
        order = np.argsort(both.owners + keys, kind="stable")
        owners = both.owners[order]
        rank = np.arange(len(order)) - np.searchsorted(owners, np.arange(both.num_clients))[owners]
        order = order[rank < self._capacity]
        self._kept, self._keys = [both.take(order)], keys[order]

    def forget(self, batch: Batch) -> None:
        """Labels may have changed, so each device drops the past that lies among its new examples.

        That is as near to one of them as the loneliest is to another. What lies elsewhere is not
        contradicted by them, and is what rehearsal is for.
        """
        for kept in self._kept:
            stays = np.ones(len(kept), bool)
            for client in np.flatnonzero((batch.sizes > 1) & (kept.sizes > 0)).tolist():
                new, rows = batch.x[batch.rows(client)][-_MOST_COMPARED:], kept.rows(client)
                reach = np.sort(distance.cdist(new, new), axis=1)[:, 1].max()
                stays[rows] = distance.cdist(kept.x[rows], new).min(axis=1) > reach
            self._kept, self._keys = [kept.take(stays)], self._keys[stays]
