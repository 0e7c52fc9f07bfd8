"""The analog schemes whose cost in a round is measured, all under stable interference."""

import dataclasses
from typing import Any

from tff_air import aggregators, radio
from tff_air.radio import Transceiver

_CHANNEL = radio.Channel(
    radio.Rayleigh(), radio.StableNoise(1.5, 1e-3), budget=radio.LinkBudget(20)
)


def _factory(transceiver: Transceiver, scheduler: Any = None, **changes: Any) -> Any:
    channel = dataclasses.replace(_CHANNEL, **changes)
    weight_aware = bool(transceiver.weight_aware)
    transceiver = dataclasses.replace(transceiver.fix_update_bound(), weight_aware=weight_aware)
    return aggregators.OverTheAirMeanFactory(
        channel, 0, transceiver=transceiver, scheduler=scheduler
    )


def factories() -> dict[str, Any]:
    truncated, least_mse = Transceiver.truncated_inversion(), Transceiver.least_mse()
    return {
        "no_knowledge": _factory(Transceiver.no_knowledge()),
        "inversion": _factory(Transceiver.inversion()),
        "truncated_inversion": _factory(truncated),
        "least_mse": _factory(least_mse),
        "cotaf": _factory(Transceiver.cotaf()),
        "majority_vote": _factory(Transceiver.majority_vote()),
        "truncated_inversion, estimated gains": _factory(truncated, estimation_error=0.05),
        "truncated_inversion, 64 subcarriers": _factory(
            truncated, fading=radio.Multipath(8), subcarriers=64
        ),
        "least_mse, cell, correlated fading, ages": _factory(
            least_mse,
            radio.AgeScheduler(50),
            fading=radio.GaussMarkov(0.9),
            budget=radio.LinkBudget(20, cell=radio.Cell(shadowing_db=4)),
        ),
        "least_mse, weight_aware": _factory(dataclasses.replace(least_mse, weight_aware=True)),
        "blind, 8 antennas": _factory(Transceiver.blind(), antennas=8),
        "beamforming, 8 antennas": _factory(Transceiver.beamforming(), antennas=8),
    }
