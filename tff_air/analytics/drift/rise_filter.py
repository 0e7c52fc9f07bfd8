"""Passes a detector's alarm on only if the device's error rate has risen."""

from collections.abc import Sequence

import numpy as np

from tff_air.analytics.drift import two_sample

_MAX_HISTORY_LENGTH = 2**14
# The latest examples that are tested, each against up to `_REFERENCE_FACTOR` times as many before.
_WINDOW_LENGTHS = 2 ** np.arange(3, 14)
_REFERENCE_FACTOR = 8
_SIGNIFICANCE_LEVEL = 2e-4
# An alarm that is not confirmed within this many further examples is dropped.
_CONFIRMATION_EXAMPLE_COUNT = 1000


class RiseFilter:
    """The errors of one device since its last alarm.

    The direction of a change is that of the shortest window that differs significantly from the
    examples before it, by Fisher's exact test, or else that of the most significant window.

    Args:
      requires_significance: Whether an alarm stays pending until a window is significant.
    """

    def __init__(self, requires_significance: bool) -> None:
        self._requires_significance = requires_significance
        self._history = bytearray()
        self._pending_example_count = 0

    def update(self, errors: Sequence[bool], has_alarm: bool) -> bool:
        """Takes a round's errors and the detector's alarm, and returns the filtered alarm."""
        self._history.extend(map(bool, errors))
        del self._history[:-_MAX_HISTORY_LENGTH]
        if has_alarm:
            self._pending_example_count = _CONFIRMATION_EXAMPLE_COUNT
        elif self._pending_example_count > 0:
            self._pending_example_count -= len(errors)
        else:
            return False
        is_rise, is_significant = self._test_latest_windows()
        if self._requires_significance and not (is_rise and is_significant):
            return False
        self._pending_example_count = 0
        if is_rise:
            self._history.clear()
        return is_rise

    def _test_latest_windows(self) -> tuple[bool, bool]:
        """Returns whether the latest change is a rise, and whether it is significant."""
        history_length = len(self._history)
        # Element n is the number of errors among the latest n examples.
        error_counts = np.cumsum(np.append(0, np.frombuffer(self._history[::-1], np.uint8)))
        lengths = np.minimum(_WINDOW_LENGTHS, max(history_length - 1, 0))
        reference_ends = np.minimum((1 + _REFERENCE_FACTOR) * lengths, history_length)
        window_errors, reference_lengths = error_counts[lengths], reference_ends - lengths
        reference_errors = error_counts[reference_ends] - window_errors
        p_values = two_sample.p_value(window_errors, lengths, reference_errors, reference_lengths)
        is_rise = window_errors * reference_lengths > reference_errors * lengths
        # Significant windows tie, and `argmin` returns the first of them.
        index = np.argmin(np.maximum(p_values, _SIGNIFICANCE_LEVEL))
        return bool(is_rise[index]), bool(p_values[index] <= _SIGNIFICANCE_LEVEL)
