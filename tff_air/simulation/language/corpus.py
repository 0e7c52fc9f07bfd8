"""Text by speaker, dealt out to the server, the clients and the tests."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from tff_air.files import FilePath
from tff_air.files.text import read_text
from tff_air.radio import checks
from tff_air.simulation.language.overlap import find_overlap
from tff_air.simulation.language.text import Speeches, Text, TextDataset
from tff_air.simulation.language.vocabulary import Vocabulary
from tff_air.simulation.speeches import read_speeches, words

ScoredText = Literal["test", "validation"]

MAX_SEQUENCE_LENGTH = 256
# The shares of the speakers who are no clients.
_ROLES = {"test": 0.1, "validation": 0.1, "proxy": 0.15}
_MIN_SPEAKERS = 10
_HELD_OUT_EVERY = 10
_STAND_INS = (
    "some of its speakers stand in for public text. They would be learnt, scored and put in the "
    "exported vocabulary with no noise. Give it public `proxy` and `test` text (--proxy_text and "
    "--test_text), or give `NextWord` a `privacy_seed` (--seed), which makes it a simulation."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Five texts with no speech in common. Make one with `load_corpus` or `from_speeches`.

    Attributes:
      name: What plots call it.
      vocabulary: The proxy text's most frequent words. No client has a part in it.
      proxy: What the server has, to pre-train on.
      train: What the clients train on.
      held_out: The last tenth of each client's speeches, for federated evaluation.
      validation: Text that is no client's, to choose settings on.
      test: Other such text, for the final scores.
      has_stand_ins: Whether some of the speakers stand in for public text. No ε protects those.
    """

    name: str
    vocabulary: Vocabulary
    proxy: Text
    train: Text
    held_out: Text
    validation: Text
    test: Text
    has_stand_ins: bool

    @classmethod
    def from_speeches(
        cls,
        speeches: Mapping[str, Sequence[str]],
        proxy: Sequence[str] | None = None,
        test: Sequence[str] | None = None,
        *,
        vocabulary_size: int = 1000,
        sequence_length: int = 16,
        name: str = "speeches",
    ) -> Self:
        """Gives each speaker a role, which depends only on the names of those who say anything.

        Args:
          speeches: Each speaker's speeches, or messages, in order.
          proxy: Passages of public text. By default the speeches of 15% of the speakers stand in
            for it, and those speakers are no clients.
          test: Other public passages, of which the first half is for validation. By default 10% of
            the speakers stand in for each half.
          vocabulary_size: The most words that the model knows.
          sequence_length: Words in a window, which is the most that a prediction goes by.
          name: What to call the data.
        """
        checks.check_count("sequence_length", sequence_length, maximum=MAX_SEQUENCE_LENGTH)
        spoken = {
            str(speaker): split
            for speaker, said in speeches.items()
            if (split := _split(said, f"The speeches of {speaker}"))
        }
        given = {"proxy": proxy, "validation": test, "test": test}
        stand_ins = [role for role in _ROLES if given[role] is None]
        groups = _cast(spoken, stand_ins)
        if proxy is not None:
            groups["proxy"] = {"proxy": _public(proxy, "proxy", spoken)}
        if test is not None:
            groups |= _halves(_public(test, "test", spoken), groups["proxy"])
        groups["held_out"] = {}
        for speaker, said in groups["train"].items():
            kept = len(said) - (len(said) + _HELD_OUT_EVERY // 2) // _HELD_OUT_EVERY
            groups["train"][speaker], groups["held_out"][speaker] = said[:kept], said[kept:]
        public = itertools.chain.from_iterable(groups["proxy"].values())
        vocabulary = Vocabulary.most_frequent(public, vocabulary_size)
        texts = {role: Text.encode(g, vocabulary, sequence_length) for role, g in groups.items()}
        return cls(name, vocabulary, **texts, has_stand_ins=bool(stand_ins))

    def __repr__(self) -> str:
        lines = (f"  {role}: {text}" for role, text in self.texts.items())
        return "\n".join([f"Corpus({self.name}, {self.vocabulary})", *lines])

    @property
    def texts(self) -> dict[str, Text]:
        return {role: text for role, text in vars(self).items() if isinstance(text, Text)}

    def scored(self, score_on: ScoredText) -> Text:
        if score_on not in ("test", "validation"):
            raise ValueError(f"`score_on` must be test or validation, found {score_on!r}.")
        return self.texts[score_on]

    def dataset(self, score_on: ScoredText = "test") -> TextDataset:
        """The clients' training text, for an `Experiment` with a `RecallEvaluator`."""
        return self._dataset(self.name, self.train, score_on, self.train.speakers)

    def proxy_dataset(self) -> TextDataset:
        """The proxy text, which is always scored on the validation text."""
        return self._dataset(f"{self.name} (proxy)", self.proxy, "validation", None)

    def _dataset(self, name: str, train: Text, score_on: ScoredText, clients: Any) -> TextDataset:
        test = self.scored(score_on).columns
        exposures = (_STAND_INS,) * self.has_stand_ins
        return TextDataset(
            name,
            train.columns,
            test,
            None,
            clients,
            exposures=exposures,
            vocabulary=self.vocabulary,
        )


def load_corpus(
    path: FilePath,
    proxy_path: FilePath | None = None,
    test_path: FilePath | None = None,
    *,
    encoding: str | None = None,
    **options: Any,
) -> Corpus:
    """Reads plays with `read_speeches`. The options are those of `Corpus.from_speeches`.

    Args:
      path: A file of speeches, each under `SPEAKER:`, or a folder of such files.
      proxy_path, test_path: Plain text. Each paragraph is a passage or, with no empty line, each
        line.
      encoding: The code page of the files, if they are not UTF-8 or UTF-16.
    """
    public = (
        None if each is None else _read_passages(each, encoding) for each in (proxy_path, test_path)
    )
    options = {"name": Path(path).expanduser().resolve().stem} | options
    return Corpus.from_speeches(read_speeches(path, encoding=encoding), *public, **options)


def _read_passages(path: FilePath, encoding: str | None) -> list[str]:
    text = read_text(Path(path).expanduser(), encoding=encoding).strip()
    paragraphs = re.split(r"\n\s*\n", text)
    return paragraphs if len(paragraphs) > 1 else text.split("\n")


def _split(passages: Sequence[str], what: str) -> list[list[str]]:
    if isinstance(passages, str) or not all(isinstance(each, str) for each in passages):
        raise TypeError(f"{what} must be a list of strings, found {str(passages)[:40]!r}.")
    return list(filter(None, map(words, passages)))


def _cast(spoken: dict[str, Any], roles: Sequence[str]) -> dict[str, dict[str, Any]]:
    if len(spoken) < _MIN_SPEAKERS:
        raise ValueError(
            f"There are too few speakers: {_MIN_SPEAKERS} or more must say something, found "
            f"{len(spoken)}."
        )
    queue = iter(sorted(spoken, key=lambda name: hashlib.sha256(name.encode()).digest()))
    names = {
        role: list(itertools.islice(queue, round(_ROLES[role] * len(spoken)))) for role in roles
    }
    names["train"] = list(queue)
    return {role: {name: spoken[name] for name in sorted(cast)} for role, cast in names.items()}


def _public(passages: Sequence[str], role: str, spoken: Speeches) -> list[list[str]]:
    if not (split := _split(passages, f"`{role}`")):
        raise ValueError(f"The {role} text holds no word.")
    if overlap := find_overlap(split, spoken):
        raise ValueError(
            f"The {role} text overlaps the speeches: it has {overlap}. The server would have them "
            "with no channel and no privacy, or test the model on what it has seen."
        )
    return split


def _halves(test: list[list[str]], proxy: Speeches) -> dict[str, Any]:
    if len(test) < 2:
        raise ValueError("The test text needs two passages or more: half are for validation.")
    if overlap := find_overlap([*itertools.chain(*proxy.values())], {"the test text": test}):
        raise ValueError(f"The proxy text overlaps the test text: it has {overlap}.")
    middle = len(test) // 2
    return {"validation": {"validation": test[:middle]}, "test": {"test": test[middle:]}}
