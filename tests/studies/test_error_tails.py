import math

import numpy as np
import pytest

from tff_air import radio, studies

CHANNEL = radio.Channel(radio.Rayleigh(), budget=radio.LinkBudget(snr_db=math.inf))


@pytest.mark.slow
def test_blind_combining_gives_the_scales_of_theory():
    laws = {"apart": radio.StableNoise(1.2, 0.01), "as one": radio.IsotropicStableNoise(1.2, 0.01)}
    result = studies.measure_tails(
        CHANNEL, laws, [16], devices=2, entries=32, trials=1000, seeds=[0], progress=False
    )
    fits = result.runs.set_index(["scheme", "interference"])
    isotropic = 0.01 / math.sqrt(16 * 16 * 2)  # channel uses, antennas and devices
    penalty = studies.combining_penalty(1.2, 16)
    np.testing.assert_allclose(
        fits.loc["blind", "scale"], [isotropic * penalty, isotropic], rtol=0.1
    )
    np.testing.assert_allclose(fits["alpha"], 1.2, atol=0.12)
    apart, as_one = fits.loc["beamforming", "scale"]
    assert apart / as_one == pytest.approx(penalty, rel=0.1)


@pytest.mark.parametrize("options", [{"antennas": [2, 2]}, {"trials": 5}, {"update_norm": 2}])
def test_bad_input_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        studies.measure_tails(CHANNEL, {"a": radio.StableNoise(1.5)}, **options)
