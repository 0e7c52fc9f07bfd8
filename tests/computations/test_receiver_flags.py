import pytest
from absl import flags
from absl.testing import flagsaver

from tff_air import radio
from tff_air.computations import receiver_flags

CHANNEL = radio.Channel(interference=radio.StableNoise(1.2, 0.01))
BUDGETED = radio.Channel(budget=radio.LinkBudget(snr_db=10))


def stages(line, channel=CHANNEL):
    with flagsaver.flagsaver():
        flags.FLAGS(["test", *line.split()])
        return receiver_flags.stages(channel)


@pytest.mark.parametrize(
    ("line", "receiver"),
    [
        ("", None),
        ("--receiver=auto", radio.AutoReceiver()),
        (
            "--receiver=auto --receiver_pilots=64 --receiver_memory_rounds=3",
            radio.AutoReceiver(64, 3),
        ),
        ("--receiver=entry_clipping", radio.EntryClipping(0.03)),
        ("--receiver=median_clipping --receiver_threshold=2", radio.MedianAnchoredClipping(2)),
        ("--receiver=norm_clipping --receiver_max_norm=2", radio.NormClipping(2)),
        ("--receiver=bayes", radio.StableDenoiser(1.2, 0.01, 0.03)),
        ("--receiver=bayes --receiver_alpha=1", radio.StableDenoiser(1, 0.01, 0.03)),
    ],
)
def test_the_flags_make_their_receiver(line, receiver):
    assert stages(line) == {"receiver": receiver}


def test_repeats():
    expected = {"receiver": None, "repeats": 3, "combine_repeats": "mean"}
    assert stages("--repeats=3 --combine_repeats=mean") == expected


@pytest.mark.parametrize(("line", "channel"), [("--repeats=3", CHANNEL), ("", BUDGETED)])
def test_bayes_is_told_a_law_that_the_channel_does_not_give(line, channel):
    with pytest.raises(ValueError, match="needs --receiver_alpha and --receiver_scale"):
        stages(f"--receiver=bayes {line}", channel)
    told = stages(f"--receiver=bayes --receiver_alpha=2 --receiver_scale=1 {line}", channel)
    assert told["receiver"] == radio.StableDenoiser(2, 1, 0.03)


def test_flags_without_effect_are_pointed_out(caplog):
    stages("--receiver=auto --receiver_threshold=1 --combine_repeats=mean")
    assert "--receiver_threshold has no effect" in caplog.text
    assert "--combine_repeats has no effect" in caplog.text
