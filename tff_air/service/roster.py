"""A process's devices: who is there, whose turn it is, and whose reports may be added up."""

import collections
import dataclasses
import math
import random
import time
from collections.abc import Collection, Iterable

from tff_air.service import fields
from tff_air.service.refusals import Refusal

MAX_WAIT_SECONDS = 30.0
# A device counts as present for this long after it should have been back.
_GRACE_SECONDS = 5.0
_MOST_MISSES = 6
_NEVER_HEARD = 0


@dataclasses.dataclass(frozen=True)
class Offer:
    """What a device says when it checks in. It is kept in memory, and is never served.

    Attributes:
      can_learn: Whether it wants to be selected.
      examples: About how many it has. Only selection by data asks.
      snr_db: About how good its link is. Only selection by link asks.
      after: The ticket of the last task that it saw, which it does not want again.
      wait_seconds: How long the answer may wait for a task.
    """

    can_learn: bool = True
    examples: int | None = None
    snr_db: float | None = None
    after: str | None = None
    wait_seconds: float = 0.0

    def __post_init__(self) -> None:
        fields.check_flag("can_learn", self.can_learn)
        if self.examples is not None:
            fields.check_whole("examples", self.examples, 0, 2**53)
        if self.snr_db is not None:
            fields.check_real("snr_db", self.snr_db, -300, 300)
        if self.after is not None:
            fields.check_name("after", self.after)
        fields.check_real("wait_seconds", self.wait_seconds, 0, MAX_WAIT_SECONDS)


@dataclasses.dataclass
class Member:
    """The first four attributes are saved.

    Attributes:
      turns: The finished rounds that it went into.
      cell: Members have the same cell if they went into the same exact sums. Kept only if
        differences are guarded.
      misses: The rounds in a row that it let down.
      benched_until: Before this attempt, it is selected only if nobody else is there.
    """

    name: str
    joined: bool = True
    turns: int = 0
    cell: int = _NEVER_HEARD
    offer: Offer = dataclasses.field(default=Offer(), repr=False)
    present_until: float = 0.0
    misses: int = 0
    benched_until: int = 0


class Roster:
    def __init__(self, members: Iterable[Member] = ()) -> None:
        # A device that leaves stays here, so that joining again resets nothing.
        self._members = {member.name: member for member in members}
        self._random = random.SystemRandom()

    def __len__(self) -> int:
        return sum(member.joined for member in self._members.values())

    def __contains__(self, name: str) -> bool:
        return name in self._members and self._members[name].joined

    def __getitem__(self, name: str) -> Member:
        if name not in self:
            raise Refusal("not_joined", "This device has not joined the process.")
        return self._members[name]

    def set_joined(self, name: str, joined: bool) -> None:
        member = self._members.setdefault(name, Member(name))
        member.joined = joined
        if not joined:
            member.present_until, member.offer = 0.0, Offer()

    def note(self, name: str, offer: Offer | None = None) -> None:
        """The device has been heard from."""
        member = self[name]
        member.offer = offer or member.offer
        seconds = (offer.wait_seconds if offer else 0) + _GRACE_SECONDS
        member.present_until = time.monotonic() + seconds if member.offer.can_learn else 0.0

    def hang_up(self, name: str, offer: Offer) -> None:
        """The device that made this offer has gone, unless it has made another since."""
        if self._members[name].offer is offer:
            self._members[name].present_until = 0.0

    def present(self) -> list[str]:
        now = time.monotonic()
        return [name for name, member in self._members.items() if member.present_until > now]

    def select(self, names: Collection[str], policy: str, count: int, attempt: int) -> list[str]:
        """The first `count` by the policy. Ties go to those heard least, and then to chance."""

        def rank(name: str) -> tuple[bool, float, int]:
            member = self._members[name]
            merit = {"fairness": 0, "data": member.offer.examples, "link": member.offer.snr_db}
            claimed = merit[policy]
            shortfall = math.inf if claimed is None else -claimed
            return member.benched_until > attempt, shortfall, member.turns

        return sorted(self._random.sample(list(names), len(names)), key=rank)[:count]

    def let_down(self, names: Iterable[str], attempt: int) -> None:
        """Or else a device that claims the most data and never reports would keep its place."""
        for member in map(self._members.__getitem__, names):
            member.misses = min(member.misses + 1, _MOST_MISSES)
            member.present_until, member.benched_until = 0.0, attempt + 1 + 2**member.misses

    def inseparable(self, names: Collection[str], least: int) -> list[str]:
        """As many of these devices as can be added up while no cell falls below `least`.

        Every sum so far is a sum of whole cells, so every linear combination of the sums is a
        combination of whole cells. A new sum splits each cell into those in it and the rest.
        """
        # An engine's thread calls this too, while devices may be joining.
        sizes = collections.Counter(member.cell for member in self._members.copy().values())
        kept = []
        for cell, inside in self._by_cell(names).items():
            outside = 0 if cell == _NEVER_HEARD else sizes[cell] - len(inside)
            count = len(inside) - (max(least - outside, 0) if outside else 0)
            kept += inside[:count] if count >= least else []
        return kept

    def split_cells(self, names: Collection[str], guarded: bool) -> list[tuple[str, int]]:
        """These devices' cells, once they have gone into a sum. Unchanged unless `guarded`."""
        if not guarded:
            return [(name, self._members[name].cell) for name in names]
        first = 1 + max(member.cell for member in self._members.values())
        parts = enumerate(self._by_cell(names).values(), first)
        return [(name, cell) for cell, inside in parts for name in inside]

    def count_turn(self, cells: Iterable[tuple[str, int]]) -> None:
        for name, cell in cells:
            member = self._members[name]
            member.turns, member.cell, member.misses = member.turns + 1, cell, 0

    def _by_cell(self, names: Iterable[str]) -> dict[int, list[str]]:
        cells = collections.defaultdict(list)
        for name in sorted(names):
            cells[self._members[name].cell].append(name)
        return cells
