"""Finds principal components over the air, with power control at saddles and with fixed power.

    tff-air air_pca --components=3 --snr_db=10
    tff-air air_pca --starts=saddle --alpha=1.5 --interference_scale=0.05

The data is scaled to a variance of 1. The fixed power is the one that uses the same energy.
"""

from absl import flags

import tff_air as air
from tff_air.computations import choices, data_flags, launch, power_study_flags, shared_flags

DEFAULTS = power_study_flags.DEFAULTS | {"total_rounds": 400, "server_learning_rate": 0.2}

_OPTIONS = {
    "components": flags.DEFINE_integer("components", 3, "How many to find.", lower_bound=1),
    "learning_rate": shared_flags.take("server_learning_rate"),
    "starts": flags.DEFINE_list(
        "starts", ["saddle", "random"], "saddle is the trailing eigenvectors, and random is random."
    ),
    "rounds": shared_flags.take("total_rounds"),
}
_POWER = [
    flags.DEFINE_float("mean_power", 0.25, "The budget, as a share of the power limit.", 0, 1),
    flags.DEFINE_float("saddle_power", 0.01, "At a saddle, as a share of the budget.", 0, 1),
    flags.DEFINE_integer("saddle_rounds", 10, "How long the power stays down.", lower_bound=1),
    flags.DEFINE_float("gradient_threshold", 0.03, "A saddle's received gradient is smaller.", 0),
    flags.DEFINE_float("min_fall", 1e-3, "The loss must have fallen this far since the last.", 0),
    flags.DEFINE_float("spending", 0.1, "The share of the saved power that a round spends.", 0, 1),
]


def main(argv: list[str]) -> None:
    del argv
    power = air.learning.SaddlePower(**choices.values({flag.name: flag for flag in _POWER}))
    options = choices.values(_OPTIONS)
    data = data_flags.dataset()
    power_study_flags.run(air.studies.compare_pca, "air_pca", data, power=power, **options)


if __name__ == "__main__":
    launch.run(main)
