"""Sionna's mapper, Rayleigh channel and hard demapper under XLA, with the best of its settings."""

import argparse
import itertools
import json
import time

import numpy as np
import tensorflow as tf
from sionna.phy import channel, config, mapping, utils

BITS_PER_SYMBOL = {"qpsk": 2, "16qam": 4, "64qam": 6, "256qam": 8}


def bit_demapper(width):
    return mapping.Demapper("maxlog", "qam", width, hard_out=True)


def symbol_demapper(width):
    detect = mapping.SymbolDemapper("qam", width, hard_out=True)
    to_bits = mapping.SymbolInds2Bits(width)
    return lambda received, noise: to_bits(detect(received, noise))


def make_link(width, demapper, noise_power):
    mapper, add_noise, demap = mapping.Mapper("qam", width), channel.AWGN(), demapper(width)

    @tf.function(jit_compile=True)
    def send(bits):
        symbols = mapper(bits)
        fades = utils.complex_normal(tf.shape(symbols))
        received = add_noise(fades * symbols, noise_power)
        return tf.reshape(demap(received / fades, noise_power / tf.abs(fades) ** 2), bits.shape)

    return send


def measure(width, demapper, symbols, snr_db, seconds):
    """The median rate in bits a second, and the bit error rate. Making the bits is not timed."""
    send = make_link(width, demapper, 10 ** (-snr_db / 10))
    bits = mapping.BinarySource()([1, symbols * width])
    send(bits)
    times, errors = [], []
    while sum(times) < seconds:
        start = time.perf_counter()
        received = send(bits).numpy()
        times.append(time.perf_counter() - start)
        errors.append(np.mean(received != bits.numpy()))
    return symbols * width / float(np.median(times)), float(np.mean(errors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snr_db", type=float, default=10.0)
    parser.add_argument("--seconds", type=float, default=0.5, help="spent on each setting")
    args = parser.parse_args()
    config.seed = 0
    rates, error_rates = {}, {}
    for name, width in BITS_PER_SYMBOL.items():
        settings = itertools.product([bit_demapper, symbol_demapper], [2**14, 2**17])
        results = [measure(width, *setting, args.snr_db, args.seconds) for setting in settings]
        rates[name], error_rates[name] = max(results)
    result = {"peer": "sionna", "bits_per_second": rates, "bit_error_rate": error_rates}
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
