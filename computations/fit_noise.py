"""Fits an α-stable law to a recording of noise, and plots it against the data's tail.

    tff-air fit_noise --input=recording.wav

--column is a name, a number from 1, two of them as I,Q, or all.
Give the fitted alpha to `tff-air train`, or replay the recording there with --interference=replay.
"""

from pathlib import Path

from absl import app, flags

import tff_air as air
from tff_air.computations import choices, launch, run_flags, shared_flags

_INPUT = flags.DEFINE_string("input", None, "A WAV, CSV, .npy, .npz or .mat file.")
_COLUMN, _READER = shared_flags.take("column"), shared_flags.take_reader_flags()


def main(argv: list[str]) -> None:
    del argv
    if not _INPUT.value:
        raise app.UsageError("Name the recording with --input=FILE")
    # A file that cannot be read is reported before the rest of the library loads.
    samples = air.files.read_recording(_INPUT.value, _COLUMN.value, **choices.values(_READER))

    name = f"fit_noise-{Path(_INPUT.value).stem[:100]}"
    run_flags.run_study(name, air.studies.fit_noise, samples)


if __name__ == "__main__":
    launch.run(main)
