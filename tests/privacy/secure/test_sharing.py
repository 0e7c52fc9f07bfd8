import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph

from tff_air.privacy import Sharing
from tff_air.privacy.secure.parties import Ring


def ring_of(sharing, members):
    return Ring(
        members, *map(int, sharing.quorum(tf.constant(members))), sharing.required_survivors
    )


@pytest.mark.parametrize(
    ("members", "holders", "threshold"),
    [(2, 2, 2), (10, 10, 6), (21, 21, 11), (22, 21, 12), (100, 29, 16), (1000, 41, 22)],
)
def test_the_default_quorum(members, holders, threshold):
    assert ring_of(Sharing(), members) == Ring(members, holders, threshold, 3)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.booleans() | st.just(True), max_size=24), st.integers(1, 9), st.floats(0.5, 1))
def test_the_compiled_rule_is_the_parties_own(survives, half, threshold):
    sharing, members = Sharing(neighbours=2 * half, threshold=threshold), len(survives)
    padded = tf.constant(survives + [False] * (30 - members))
    expected = ring_of(sharing, members).can_recover(set(np.flatnonzero(survives)))
    assert bool(sharing.is_recoverable(padded, tf.constant(members))) == expected


@pytest.mark.parametrize("neighbours", [2, 4, 6, 8])
def test_masks_connect_the_survivors_of_every_recoverable_round(neighbours):
    """Or else the server would learn the sum of each part."""
    ring, recovered = ring_of(Sharing(neighbours=neighbours), 12), 0
    edges = np.array([[b in ring.neighbours_of(a) for b in range(12)] for a in range(12)])
    assert (edges == edges.T).all()
    for pattern in itertools.product([False, True], repeat=12):
        if ring.can_recover(set(alive := np.flatnonzero(pattern))):
            recovered += 1
            assert csgraph.connected_components(edges[np.ix_(alive, alive)])[0] == 1
    assert 0 < recovered < 2**11


@pytest.mark.parametrize("bad", [{"neighbours": 3}, {"threshold": 0.4}, {"min_survivors": 1}])
def test_unsafe_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Sharing(**bad)
