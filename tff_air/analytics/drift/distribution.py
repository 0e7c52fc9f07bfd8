"""Detectors of a change in the inputs' distribution. They need no labels and no model.

Each device sorts its examples into cells that it has laid out from its first examples. It then
tests whether its latest rounds fill the cells as the rounds before them did.
"""

import abc
import collections
import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.cluster import vq

from tff_air.analytics.drift import batches, two_sample
from tff_air.analytics.drift.batches import Batch
from tff_air.analytics.drift.detectors import Detector, Findings, Watch
from tff_air.radio import checks, printing

_OUTLIER_SHARE = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class CellDetector(Detector):
    """The test that `Signs` and `Clusters` share.

    Attributes:
      level: The most that a device's chance of a false alarm is in a round, over all its cells, if
        its examples are independent draws from one law.
      window_rounds: The latest rounds, which are tested.
      reference_examples: Earlier rounds join the reference until it has this many examples.
      layout_examples: The least that the cells are laid out from. These are never tested.
    """

    level: float = 2e-4
    window_rounds: int = 2
    reference_examples: int = 1000
    layout_examples: int = 20

    def __post_init__(self) -> None:
        checks.check_number("level", self.level, 0, 1, include_low=False)
        checks.check_count("window_rounds", self.window_rounds, maximum=1000)
        checks.check_count("reference_examples", self.reference_examples)
        checks.check_count("layout_examples", self.layout_examples)

    def start(self, num_clients: int) -> Watch:
        return _CellWatch(self, num_clients)

    @abc.abstractmethod
    def lay_out(self, x: np.ndarray) -> list[np.ndarray]:
        """One device's cells, as arrays whose shapes are the same for all devices."""

    @abc.abstractmethod
    def cells(self, batch: Batch, layouts: list[np.ndarray]) -> np.ndarray:
        """bool[examples, cells], given all devices' layouts along a first axis."""

    def features(self, changed_cells: np.ndarray) -> np.ndarray | None:
        """The features that these cells tell of, if they tell of single ones."""
        return None


@dataclasses.dataclass(frozen=True)
class Signs(CellDetector):
    """Maps each example to ±1, and tests whether the share of +1 has changed.

    By default there are two maps for each feature: whether it is above the device's median, and
    whether it is outside its quartiles. So a change of level or of spread names its feature.

    Attributes:
      mapping: Your own: from [examples, features] to ±1, as [examples] or [examples, maps].
    """

    mapping: Callable[[np.ndarray], np.ndarray] | None = None

    __repr__ = printing.changed_fields

    def lay_out(self, x: np.ndarray) -> list[np.ndarray]:
        return [] if self.mapping else list(np.quantile(x, [0.25, 0.5, 0.75], axis=0))

    def cells(self, batch: Batch, layouts: list[np.ndarray]) -> np.ndarray:
        if self.mapping is None:
            low, median, high = (each[batch.owners] for each in layouts)
            return np.hstack([batch.x > median, (batch.x < low) | (batch.x > high)])
        signs = np.asarray(self.mapping(batch.x))
        if signs.shape[:1] != (len(batch),) or not np.isin(signs, (-1, 1)).all():
            raise ValueError(f"`mapping` must give +1 or -1 for each example, found {signs}.")
        return signs.reshape(len(batch), -1) > 0

    def features(self, changed_cells: np.ndarray) -> np.ndarray | None:
        return None if self.mapping else np.logical_or(*np.hsplit(changed_cells, 2))


@dataclasses.dataclass(frozen=True)
class Clusters(CellDetector):
    """Counts the examples in each of the device's own k-means clusters, and those far from all.

    It sees changes in how features go together, which leave each single feature as it was.
    """

    clusters: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.check_count("clusters", self.clusters, maximum=self.layout_examples)

    def lay_out(self, x: np.ndarray) -> list[np.ndarray]:
        spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
        scaled = x / spread
        centres, _ = vq.kmeans(scaled, scaled[: self.clusters], thresh=1e-2)
        radius = np.quantile(vq.vq(scaled, centres)[1], 1 - _OUTLIER_SHARE)
        # An empty cluster has been dropped. A second copy of a centre is never the nearest.
        return [spread, np.resize(centres, (self.clusters, x.shape[1])), radius]

    def cells(self, batch: Batch, layouts: list[np.ndarray]) -> np.ndarray:
        spreads, centres, radii = layouts
        scaled = batch.x / spreads[batch.owners]
        gaps = (scaled - centres[batch.owners, cluster] for cluster in range(self.clusters))
        squares = np.stack([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
        nearest = squares.argmin(axis=0)[:, None] == np.arange(self.clusters)
        return np.column_stack([nearest, squares.min(axis=0) > radii[batch.owners] ** 2])


class _CellWatch(Watch):
    def __init__(self, detector: CellDetector, num_clients: int) -> None:
        self._detector = detector
        self._ready = np.zeros(num_clients, bool)
        self._waiting: list[Batch] = []
        self._layouts: list[np.ndarray] = []
        # A row of counts has one for each cell, and then the number of examples.
        self._window: collections.deque[np.ndarray] = collections.deque()
        self._reference = np.zeros((num_clients, 1))

    def restart(self, clients: np.ndarray) -> None:
        self._ready &= ~clients
        self._waiting = [batch.of_clients(~clients) for batch in self._waiting]
        for counts in self._reference, *self._window:
            counts[clients] = 0

    def update(self, batch: Batch, errors: np.ndarray | None) -> Findings:
        detector, counted = self._detector, batch.of_clients(self._ready)
        if not self._ready.all():
            self._lay_out(batches.joined([*self._waiting, batch.of_clients(~self._ready)]))
        if not len(counted):
            return Findings(np.zeros_like(self._ready))
        cells = detector.cells(counted, self._layouts)
        self._window.append(np.column_stack([counted.sums(cells), counted.sizes]))
        if len(self._window) > detector.window_rounds:
            has_room = self._reference[:, -1:] < detector.reference_examples
            self._reference = self._reference + self._window.popleft() * has_room
        new = np.sum(self._window, axis=0)
        old = np.broadcast_to(self._reference, new.shape)
        p_values = two_sample.p_value(new[:, :-1], new[:, -1:], old[:, :-1], old[:, -1:])
        changed = p_values < detector.level / cells.shape[1]
        return Findings(changed.any(axis=1), detector.features(changed))

    def _lay_out(self, waiting: Batch) -> None:
        enough = waiting.sizes >= self._detector.layout_examples
        for client in np.flatnonzero(enough).tolist():
            layout = self._detector.lay_out(waiting.x[waiting.rows(client)])
            if not self._layouts:
                self._layouts = [np.ones((len(enough), *x.shape), np.float32) for x in layout]
            for everyone, own in zip(self._layouts, layout, strict=True):
                everyone[client] = own
        self._ready |= enough
        self._waiting = [waiting.of_clients(~enough)]
