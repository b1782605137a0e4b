"""Encrypting what the database keeps whole. Any value may hold a secret that no name or type gives away."""

import hashlib
import os
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from headrace_broker.batch import Batch
from headrace_broker.history.spare_keys import KEY_BYTES, SpareKeys
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.packing import Damaged

VARIABLE = "HEADRACE_HISTORY_KEY"

_STORED = "key:"
_SHORTEST = 32
_ID_BYTES = 4
_SALT_BYTES = 16
_NONCE = bytes(12)
"""Each message has a key of its own. Random nonces under one key would wear it out in days at full speed."""


class KeyMissing(HeadraceError):
    def __init__(self) -> None:
        message = f"This was archived under a key that isn't here. Add that key to {VARIABLE}, after a comma."
        super().__init__("history_key_missing", message)


class KeyNeeded(HeadraceError):
    def __init__(self, why: str) -> None:
        message = (
            f"No run is archived without {VARIABLE}, since {why}. If Headrace made a key, losing the store could leave "
            f"the whole history unreadable. Make one with `openssl rand -hex 32`, keep it with your other secrets, "
            f"and set {VARIABLE} to it in every process."
        )
        super().__init__("history_key_needed", message)


class Keys:
    """Those in the environment, and those that Headrace made. The first encrypts, and any may decrypt."""

    def __init__(self, store: Store, spares: SpareKeys, database_is_here: Callable[[], bool]) -> None:
        self._spares = spares
        self._database_is_here = database_is_here
        self._may_make = False
        self._store = store
        given = [key.strip() for key in os.environ.get(VARIABLE, "").split(",") if key.strip()]
        if any(len(key) < _SHORTEST for key in given):
            message = f"A key in {VARIABLE} has under {_SHORTEST} characters. Make one with `openssl rand -hex 32`."
            raise HeadraceError("invalid_history", message)
        self._given = [hashlib.sha256(key.encode()).digest() for key in given]
        self._keys = {key_id(key): key for key in self._given}

    @property
    def are_in_store(self) -> bool:
        return not self._given

    def check(self) -> None:
        """Headrace uses a key of its own only where it can keep a copy on the machine that has the database."""
        if not (self._given or self._may_make):
            if not self._database_is_here():
                raise KeyNeeded("the history database is on another machine, in a container or behind a proxy")
            self._may_make = True

    def prepare(self) -> None:
        """Make sure that there is a key, and that the store and this disk both have each that Headrace made.

        Call it before sealing each page, since the store may have lost its keys.
        """
        self.check()
        stored = self._stored()
        made = stored | self._on_disk() | {id: key for id, key in self._keys.items() if key not in self._given}
        if not made and not self._given:
            key = os.urandom(KEY_BYTES)
            made = {key_id(key): key}
        for id, key in made.items():
            try:
                self._spares.keep(id.hex(), key)
            except OSError as error:
                if not self._given:
                    raise KeyNeeded(f"no copy of a key can be kept on this machine ({error})") from None
        if lost := made.keys() - stored.keys():
            batch = Batch()
            batch.puts[names.HISTORY] |= {_STORED + id.hex(): made[id] for id in lost}
            self._store.write(batch)
        self._keys = self._keys | made

    def seal(self, data: bytes) -> bytes:
        id, key = next(iter(self._keys.items()))
        return id + seal(key, data)

    def open(self, sealed: bytes) -> bytes:
        id = sealed[:_ID_BYTES]
        if not (key := self._keys.get(id) or self._read().get(id)):
            raise KeyMissing
        return unseal(key, sealed[_ID_BYTES:], "An archived record")

    def _read(self) -> dict[bytes, bytes]:
        keys = self._keys = self._keys | self._stored() | self._on_disk()
        return keys

    def _stored(self) -> dict[bytes, bytes]:
        (record,) = self._store.load([names.HISTORY])
        return {key_id(key): key for name, key in record.items() if name.startswith(_STORED)}

    def _on_disk(self) -> dict[bytes, bytes]:
        return {key_id(key): key for key in self._spares.read()}


def key_id(key: bytes) -> bytes:
    return hashlib.blake2b(b"id", key=key, digest_size=_ID_BYTES).digest()


def seal(key: bytes, data: bytes) -> bytes:
    salt = os.urandom(_SALT_BYTES)
    return salt + _cipher(key, salt).encrypt(_NONCE, data, None)


def unseal(key: bytes, sealed: bytes, what: str) -> bytes:
    try:
        return _cipher(key, sealed[:_SALT_BYTES]).decrypt(_NONCE, sealed[_SALT_BYTES:], None)
    except InvalidTag:
        raise Damaged(what, "it isn't what was written") from None


def _cipher(key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.blake2b(salt, key=key, digest_size=32).digest())
