"""Run ids, idempotency keys and tokens. Processes that didn't make them read them, so each is a fixed format."""

import hmac
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from hashlib import sha256
from itertools import count

import msgspec

from headrace_core.errors import HeadraceError
from headrace_core.names import beside, partition
from headrace_core.packing import Packed, pack
from headrace_core.plan.hashing import tagged_hash
from headrace_core.values import Codec, canonical

_ID_LENGTH = 32
_MAC_BYTES = 16


def keyed_run_id(flow: str, key: object, codec: Codec) -> str:
    return tagged_hash("keyed-run", flow.encode(), _canonical_key(key, codec))[:_ID_LENGTH]


def run_key(flow: str, key: object, codec: Codec) -> str:
    """Names the record that lets one run at a time have `key`. Any value that can be hashed is a key, even `None`."""
    return tagged_hash("run-key", flow.encode(), canonical(key, "the key", codec))[:_ID_LENGTH]


def mailbox_key(flow: str, key: object, codec: Codec) -> str:
    """As `run_key`, for `client.send`. It is apart from any key of the flow's `unique` or `debounce`."""
    return tagged_hash("mailbox-key", flow.encode(), _canonical_key(key, codec))[:_ID_LENGTH]


def message_start_id(key: str, message: str, refusals: int) -> str:
    """The id of the start that carries a message. It is in its key's partition, which keeps a sender's in order."""
    ids = (tagged_hash("message", key.encode(), message.encode(), b"%d %d" % (refusals, n)) for n in count())
    return next(id for id in (beside(key, id[:_ID_LENGTH]) for id in ids) if partition(id) == partition(key))


def derived_run_id(flow: str, arguments: Mapping[str, object], codec: Codec) -> str:
    try:
        form = canonical(dict(arguments), "the payload", codec)
    except HeadraceError as error:
        message = f"No run id can be derived from this payload. {error.message} Or give an explicit run_id."
        raise HeadraceError("run_id_required", message, error.data) from None
    return tagged_hash("derived-run", flow.encode(), form)[:_ID_LENGTH]


def started_run_id(owner: str, node: str, role: str, flow: str, payload: str) -> str:
    """What the ids of a node's equal starts begin with. `payload` is a `payload_digest`.

    The arguments count as they were given, so that a deploy between two attempts may change the flow's defaults.
    """
    parts = (owner, node, role, flow, payload.rpartition(" ")[2])
    return tagged_hash("started-run", *(part.encode() for part in parts))[:_ID_LENGTH]


def needs_run_id(flow: str) -> HeadraceError:
    message = f"{flow!r} has an idempotency key, which only its code can compute. Use app.connect, or give a run id."
    return HeadraceError("run_id_required", message)


def payload_digest(meant: Mapping[str, object], given: Mapping[str, object], codec: Codec) -> str:
    """For `same_payload`: of the arguments with their defaults and then, if that differs, as they were given."""
    spellings = (meant,) if given is meant else (meant, given)
    return " ".join(dict.fromkeys(_digest(arguments, codec) for arguments in spellings))


def message_digest(name: str, value: object, codec: Codec) -> str:
    """Tells a repeat of a message from another message under the same id."""
    return _digest({"name": name, "value": value}, codec)


def message_id_conflict(id: str) -> HeadraceError:
    message = (
        f"The id {id!r} has been used for a message with another name or value, so this one was not sent. "
        "Give each message an id of its own, and repeat an id only with the same message."
    )
    return HeadraceError("message_id_conflict", message, {"message_id": id})


def same_payload(one: str, other: str) -> bool:
    """Whether two starts under one id mean the same, or are the same call from either side of a change of defaults."""
    ours, theirs = one.split(" "), other.split(" ")
    return ours[0] == theirs[0] or ours[-1] == theirs[-1]


def _digest(arguments: Mapping[str, object], codec: Codec) -> str:
    try:
        form = canonical(dict(arguments), "the payload", codec)
    except HeadraceError:
        form = codec.encode(dict(arguments))
    return tagged_hash("payload", form)[:_ID_LENGTH]


def with_workspace(digest: str, manifest: bytes) -> str:
    """A run's files are part of its payload, and so of an id that is derived from that."""
    if not manifest:
        return digest
    return " ".join(tagged_hash("with-workspace", each.encode(), manifest)[:_ID_LENGTH] for each in digest.split(" "))


def owner(secret: bytes, round: int) -> str:
    """Names one round of one run, for all time."""
    return f"{secret.hex()}/{round}"


def schedule_owner(secret: bytes) -> str:
    """Names one definition of a schedule, by its template's secret."""
    return f"schedule/{secret.hex()}"


def unknown_schedule(name: str) -> HeadraceError:
    return HeadraceError("schedule_not_found", f"There is no schedule {name!r}. `headrace schedules` lists them.")


def node_key(owner: str, node: str) -> str:
    return tagged_hash("node-key", owner.encode(), node.encode())[:_ID_LENGTH]


def idempotency_key(key: object, codec: Codec) -> str:
    """Printable text stays as the user wrote it, since an outside system may know it already."""
    if type(key) is str and key and key.isprintable():
        return key
    return tagged_hash("idempotency-key", _canonical_key(key, codec))[:_ID_LENGTH]


def _canonical_key(key: object, codec: Codec) -> bytes:
    if key is None or (type(key) is str and not key):
        raise HeadraceError(
            "uncanonical_idempotency_key",
            f"The idempotency key is {key!r}, which would make unrelated work one. Give a value that identifies it.",
            {"path": "the idempotency key"},
        )
    try:
        return canonical(key, "the idempotency key", codec)
    except HeadraceError as error:
        raise HeadraceError("uncanonical_idempotency_key", error.message, error.data) from None


class Address(Packed):
    """What a token stands for."""

    run: str
    round: int
    signal_key: str
    attempt: int = 1


def make_token(address: Address, secret: bytes) -> str:
    body = pack(address)
    return urlsafe_b64encode(body + hmac.digest(secret, body, "sha256")[:_MAC_BYTES]).decode().rstrip("=")


def token_mark(token: str) -> bytes:
    """What recognises a token, and can't be used as one."""
    return sha256(token.encode()).digest()[:12]


def question_id(name: str, secret: bytes, round: int, signal_key: str, earlier_attempts: int, prompt: str) -> str:
    """It outlasts a refused answer, unlike the token. The run's secret keeps it from telling a masked prompt."""
    facts = json.dumps([round, signal_key, earlier_attempts, prompt])
    return f"{name}@{hmac.digest(secret, facts.encode(), 'sha256')[:4].hex()}"


def is_token(text: object) -> bool:
    try:
        read_token(text)
    except HeadraceError:
        return False
    return True


def read_token(token: object, secret: bytes | None = None) -> Address:
    """Where a token points. Only with the run's `secret` does this prove that the run issued it."""
    if isinstance(token, str):
        try:
            address = msgspec.msgpack.decode(urlsafe_b64decode(token + "==")[:-_MAC_BYTES], type=Address)
            if secret is None or hmac.compare_digest(make_token(address, secret), token):
                return address
        except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
            pass
    raise HeadraceError(
        "token_invalid", "That is not a token of any current run. Copy it whole from hr.token() or run.status()."
    )
