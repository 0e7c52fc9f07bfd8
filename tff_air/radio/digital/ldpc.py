"""The rate-1/2 LDPC code of IEEE 802.11n with 1944 bits, and its sum-product decoder, in NumPy."""

import numpy as np

CODE_BITS, MESSAGE_BITS = 1944, 972

_BLOCK = 81
# The parity-check matrix is made of 81 x 81 blocks. Each row lists its columns of blocks that are
# not zero, and how far the identity matrix is shifted in each.
_SHIFTS = (
    {0: 57, 4: 50, 6: 11, 8: 50, 10: 79, 12: 1, 13: 0},
    {0: 3, 2: 28, 4: 0, 8: 55, 9: 7, 13: 0, 14: 0},
    {0: 30, 4: 24, 5: 37, 8: 56, 9: 14, 14: 0, 15: 0},
    {0: 62, 1: 53, 4: 53, 7: 3, 8: 35, 15: 0, 16: 0},
    {0: 40, 3: 20, 4: 66, 7: 22, 8: 28, 16: 0, 17: 0},
    {0: 0, 4: 8, 6: 42, 8: 50, 11: 8, 17: 0, 18: 0},
    {0: 69, 1: 79, 2: 79, 6: 56, 8: 52, 12: 0, 18: 0, 19: 0},
    {0: 65, 4: 38, 5: 57, 8: 72, 10: 27, 19: 0, 20: 0},
    {0: 64, 4: 14, 5: 52, 8: 30, 11: 32, 20: 0, 21: 0},
    {1: 45, 3: 70, 4: 0, 8: 77, 9: 9, 21: 0, 22: 0},
    {0: 2, 1: 56, 3: 57, 4: 35, 10: 12, 22: 0, 23: 0},
    {0: 24, 2: 61, 4: 60, 7: 27, 8: 51, 11: 16, 12: 1, 23: 0},
)
# For each row of blocks, the bits that its 81 checks read, as [degree, 81].
LAYERS = tuple(
    np.array(
        [column * _BLOCK + (np.arange(_BLOCK) + shift) % _BLOCK for column, shift in row.items()]
    )
    for row in _SHIFTS
)
# A layered decoder needs about half the passes of a flooding one.
_PASSES = 25
# A frame that carries clearly less information than the code's rate is not worth decoding.
_LEAST_INFORMATION = 0.48
_LARGEST_LLR = 30
_BELOW_ONE = np.float32(1 - 2**-22)


def encode(messages: np.ndarray) -> np.ndarray:
    """Appends the parity bits to bool[frames, 972] messages."""
    bits = np.zeros([CODE_BITS, len(messages)], bool)
    bits[:MESSAGE_BITS] = messages.T
    first, rest = np.split(bits[MESSAGE_BITS:], [_BLOCK])
    # In the sum of all layers only the first parity block is left. Each other block is in two
    # neighbouring layers.
    first[:] = np.logical_xor.reduce(_syndromes(bits))
    rest[:] = np.logical_xor.accumulate(_syndromes(bits))[:-1].reshape(rest.shape)
    return bits.T


def decode(llrs: np.ndarray) -> np.ndarray:
    """The likeliest bool[frames, 972] messages, from ln P(0)/P(1) for each of their 1944 bits."""
    # Half LLRs, which are what tanh takes.
    beliefs = (np.clip(llrs, -_LARGEST_LLR, _LARGEST_LLR) / 2).astype(np.float32)
    return _propagate(beliefs.T.copy())


def _syndromes(bits: np.ndarray) -> np.ndarray:
    """Which checks fail, as [layer, 81, frames], for bool[1944, frames] bits."""
    return np.stack([np.logical_xor.reduce(bits[layer]) for layer in LAYERS])


def _information(beliefs: np.ndarray) -> np.ndarray:
    """How much the receiver knows of each frame, in bits for each code bit."""
    llrs = 2 * np.abs(beliefs)
    odds = np.exp(-llrs)
    return 1 - np.mean(np.log(1 + odds) + llrs * odds / (1 + odds), axis=0) / np.log(2)


def _propagate(beliefs: np.ndarray) -> np.ndarray:
    """Belief propagation on [1944, frames]. A frame leaves as soon as all its checks hold."""
    active = np.arange(beliefs.shape[1])
    decoded = np.empty([len(active), MESSAGE_BITS], bool)
    replies = [np.zeros([*layer.shape, len(active)], np.float32) for layer in LAYERS]
    allowed = np.where(_information(beliefs) < _LEAST_INFORMATION, 0, _PASSES)
    for passes in range(_PASSES + 1):
        bits = beliefs < 0
        done = ~_syndromes(bits).any(axis=(0, 1)) | (allowed[active] == passes)
        if done.any():
            decoded[active[done]] = bits[:MESSAGE_BITS, done].T
            active, beliefs, *replies = (x.compress(~done, -1) for x in (active, beliefs, *replies))
        if not len(active):
            break
        for layer, reply in zip(LAYERS, replies, strict=True):
            asked = beliefs[layer] - reply
            others = _products_of_others(np.tanh(asked))
            # Without AVX-512, NumPy's logarithm is vectorised and its arctanh is not.
            np.multiply(np.log((1 + others) / (1 - others)), 0.5, out=reply)
            beliefs[layer] = asked + reply
    return decoded


def _products_of_others(factors: np.ndarray) -> np.ndarray:
    """For each row, the product of all other rows, kept inside (−1, 1). A factor may be 0."""
    products = np.empty_like(factors)
    products[0] = _BELOW_ONE
    for row in range(1, len(factors)):
        np.multiply(products[row - 1], factors[row - 1], out=products[row])
    after = factors[-1]
    for row in range(len(factors) - 2, -1, -1):
        products[row] *= after
        after *= factors[row]
    return products
