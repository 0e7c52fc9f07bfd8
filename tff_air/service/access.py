"""Tokens, and who holds them. Only their SHA-256 digests are kept."""

import dataclasses
import hashlib
import secrets
import threading
import time

from tff_air.service import fields
from tff_air.service.database import Database
from tff_air.service.refusals import Refusal
from tff_air.service.settings import MAX_DEVICES

# A link is good for one sign-in, which makes a viewer. A viewer can only look.
OPERATOR, DEVICE, VIEWER, LINK = "operator", "device", "viewer", "link"
LIFE_SECONDS = {LINK: 3600.0, VIEWER: 24 * 3600.0}


@dataclasses.dataclass(frozen=True)
class Holder:
    role: str
    name: str = ""
    expires: float | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


def new_token(role: str) -> str:
    return f"{role}-{secrets.token_urlsafe(32)}"


def _digest(token: str) -> str:
    # A token has 256 random bits, so it needs no slow hash. Looking up its digest takes a time
    # that depends on the digest alone, which tells nothing of any token.
    return hashlib.sha256(token.encode()).hexdigest()


class Access:
    """Looking a token up reads memory only. The methods that change something write to disk."""

    def __init__(self, database: Database) -> None:
        self._database, self._changing = database, threading.RLock()
        database.write("DELETE FROM tokens WHERE expires <= ?", time.time())
        self._holders = {row[0]: Holder(*row[1:]) for row in database.read("SELECT * FROM tokens")}
        self._devices = {h.name: key for key, h in self._holders.items() if h.role == DEVICE}

    def identify(self, token: str, *roles: str) -> Holder:
        holder = self._holders.get(_digest(token))
        if holder is None or holder.has_expired:
            raise Refusal("unauthenticated", "The token is missing, unknown, revoked or expired.")
        if holder.role not in roles:
            wanted = " or ".join(roles)
            raise Refusal("forbidden", f"This is for the role {wanted}, and not {holder.role}.")
        return holder

    @property
    def devices(self) -> list[str]:
        return sorted(self._devices.copy())

    @property
    def has_operator(self) -> bool:
        return any(holder.role == OPERATOR for holder in self._holders.copy().values())

    def set_operator(self, token: str) -> None:
        """Ends the last operator's token, and every link and dashboard session."""
        with self._changing:
            self._remove([key for key, holder in self._holders.items() if holder.role != DEVICE])
            self._add(token, Holder(OPERATOR))

    def enrol(self, name: str, token: str) -> None:
        fields.check_name("name", name)
        with self._changing:
            if name in self._devices:
                raise Refusal("conflict", f"The device {name!r} is enrolled already.")
            if len(self._devices) >= MAX_DEVICES:
                raise Refusal("too_many", f"At most {MAX_DEVICES:,} devices can be enrolled.")
            self._add(token, Holder(DEVICE, name))
            self._devices[name] = _digest(token)

    def revoke(self, name: str) -> None:
        with self._changing:
            if name not in self._devices:
                raise Refusal("not_found", f"No device {name!r} is enrolled.")
            self._remove([self._devices[name]])
            del self._devices[name]

    def new_link(self) -> str:
        return self._lend(LINK)

    def sign_in(self, token: str) -> str:
        """A viewer's token, for the operator's or for a link, which is then spent."""
        with self._changing:
            if self.identify(token, OPERATOR, LINK).role == LINK:
                self._remove([_digest(token)])
            return self._lend(VIEWER)

    def sign_out(self, token: str) -> None:
        """Revokes a viewer's token. Other sign-ins stay valid."""
        with self._changing:
            self.identify(token, VIEWER)
            self._remove([_digest(token)])

    def _lend(self, role: str) -> str:
        token = new_token(role)
        with self._changing:
            self._remove([key for key, holder in self._holders.items() if holder.has_expired])
            self._add(token, Holder(role, expires=time.time() + LIFE_SECONDS[role]))
        return token

    def _add(self, token: str, holder: Holder) -> None:
        row = _digest(token), *dataclasses.astuple(holder)
        self._database.write("INSERT INTO tokens VALUES (?, ?, ?, ?)", *row)
        self._holders[_digest(token)] = holder

    def _remove(self, digests: list[str]) -> None:
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM tokens WHERE digest = ?", zip(digests))
        for digest in digests:
            del self._holders[digest]
