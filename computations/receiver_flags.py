"""Flags that choose what the server does about noise: repeats, and a receiver."""

import functools
from typing import Any

from absl import flags

import tff_air as air
from tff_air.computations import choices

_RECEIVER = flags.DEFINE_enum(
    "receiver",
    "plain",
    ["plain", "auto", "entry_clipping", "median_clipping", "norm_clipping", "bayes"],
    "What the server does to the noisy aggregate. auto needs no tuning.",
)
_THRESHOLD = {
    "threshold": choices.positive_float(
        "receiver_threshold", 0.03, "For entry_clipping and median_clipping: the largest entry."
    )
}
_MAX_NORM = {
    "max_norm": choices.positive_float(
        "receiver_max_norm", 10.0, "For norm_clipping: the largest L2 norm, noise included."
    )
}
_AUTO = {
    "pilots": flags.DEFINE_integer(
        "receiver_pilots",
        None,
        "For auto: silent entries a round. By default 2% of the update's, from 128 to 2,048.",
        lower_bound=64,
    ),
    "memory_rounds": flags.DEFINE_float(
        "receiver_memory_rounds", 10, "For auto: how long it remembers the noise.", lower_bound=1
    ),
}
_BAYES = {
    "alpha": choices.positive_float(
        "receiver_alpha", None, "For bayes: the noise's tail index. By default --alpha."
    ),
    "scale": flags.DEFINE_float(
        "receiver_scale",
        None,
        "For bayes: the noise's scale in the update's units. By default --interference_scale.",
        lower_bound=0,
    ),
    "signal_std": choices.positive_float(
        "receiver_signal_std", 0.03, "For bayes: entries far beyond this are taken for impulses."
    ),
}
_REPEATS = flags.DEFINE_integer("repeats", 1, "Times that each update is sent.", 1, 32)
_COMBINE = flags.DEFINE_enum(
    "combine_repeats", "median", ["median", "mean"], "How repeats are combined, entry by entry."
)


def stages(channel: Any) -> dict[str, Any]:
    """The `receiver`, `repeats` and `combine_repeats` of an experiment on this channel."""
    radio = air.radio
    receiver = choices.build(
        _RECEIVER,
        {
            "plain": (lambda: None, {}),
            "auto": (radio.AutoReceiver, _AUTO),
            "entry_clipping": (radio.EntryClipping, _THRESHOLD),
            "median_clipping": (radio.MedianAnchoredClipping, _THRESHOLD),
            "norm_clipping": (radio.NormClipping, _MAX_NORM),
            "bayes": (functools.partial(_bayes, channel), _BAYES),
        },
    )
    if _REPEATS.value == 1:
        choices.warn_if_given([_COMBINE], "--repeats above 1")
        return {"receiver": receiver}
    return {"receiver": receiver, "repeats": _REPEATS.value, "combine_repeats": _COMBINE.value}


def _bayes(channel: Any, **given: float) -> Any:
    noise = channel.interference or air.radio.StableNoise(alpha=2, scale=0)
    if isinstance(noise, air.radio.StableNoise) and not channel.features and _REPEATS.value == 1:
        given = {"alpha": noise.alpha, "scale": noise.scale} | given
    if not {"alpha", "scale"} <= given.keys():
        raise ValueError(
            "With repeats, a link budget or interference other than plain stable noise, "
            "--receiver=bayes needs --receiver_alpha and --receiver_scale. --receiver=auto "
            "needs neither, and reports both."
        )
    return air.radio.StableDenoiser(**given)
