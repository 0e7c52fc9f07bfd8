"""Everything that a run needs to go on, in one archive that is replaced atomically."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air import files

FORMAT_VERSION = 1
_HISTORY_NAMES = tuple(f"history/{name}" for name in ("columns", "whole", "values", "filled"))
_LEDGER_NAMES = ("ledger/key", "ledger/data", "ledger/rounds")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A run after some round.

    Attributes:
      round_number: The rounds that are done.
      state: The tensors of the process's state, in the order of `tf.nest.flatten`.
      history: The metrics of those rounds, from `History.to_arrays`.
      first_step: A sample of the change that round 1 made to the weights.
      ledger: A private run's secrets. Only its owner can then read the archive.
      secret_digest: Of the fingerprints that a private run withholds from its settings.
    """

    round_number: int
    state: list[Any]
    history: dict[str, np.ndarray]
    first_step: np.ndarray
    ledger: dict[str, np.ndarray]
    secret_digest: str = ""

    def save(self, path: Path) -> None:
        files.write_arrays(
            path,
            {
                "format_version": FORMAT_VERSION,
                "round": self.round_number,
                "first_step": self.first_step,
                **({"secret_digest": self.secret_digest} if self.secret_digest else {}),
                **{f"state/{index}": tensor for index, tensor in enumerate(self.state)},
                **{f"history/{name}": array for name, array in self.history.items()},
                **{f"ledger/{name}": array for name, array in self.ledger.items()},
            },
            owner_only=bool(self.ledger),
        )

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        arrays = files.read_arrays(path)
        if not np.array_equal(version := arrays.get("format_version", "none"), FORMAT_VERSION):
            raise ValueError(f"{path} has format version {version}, and ours is {FORMAT_VERSION}.")

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        # A damaged ZIP directory can hide or rename members, and no checksum covers it.
        state_names = [f"state/{index}" for index in range(len(group("state/")) or 1)]
        required = ["round", "first_step", *state_names, *_HISTORY_NAMES]
        required += _LEDGER_NAMES if group("ledger/") or "secret_digest" in arrays else ()
        if missing := [name for name in required if name not in arrays]:
            raise ValueError(f"{path} is damaged: it has no array `{missing[0]}`.")
        count = arrays["round"]
        shape = (count.tolist(), arrays["history/columns"].size)
        if not arrays["history/values"].shape == arrays["history/filled"].shape == shape:
            raise ValueError(f"{path} is damaged: its history does not have {count.tolist()} rows.")
        state = [arrays[name] for name in state_names]
        history, ledger = group("history/"), group("ledger/")
        secret_digest = str(arrays.get("secret_digest", ""))
        return cls(int(count), state, history, arrays["first_step"], ledger, secret_digest)

    def state_like(self, template: Any) -> Any:
        """The state, in the containers of a state of the same process."""
        shapes = [np.shape(tensor) for tensor in tf.nest.flatten(template)]
        if shapes != [tensor.shape for tensor in self.state]:
            raise ValueError("The checkpoint holds the state of another kind of process.")
        return tf.nest.pack_sequence_as(template, [tensor[()] for tensor in self.state])
