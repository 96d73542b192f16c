"""Decision ids. Each locates its trial, and only its experiment can issue one.

An id is a prefix and a code, in hexadecimal. The prefix holds the round, the unit's digest, a
locator and a keyed checksum. The code holds the phase, the arm and the trial's generation. It is
outside the checksum because only Redis knows it for a returning unit, so the scripts compare it
with the trial instead.

The locator is empty where the unit's record holds the trial. Otherwise it is a slot, which names
the field that stores the decision once it is rewarded, followed by the trial itself. A format 1
locator has the slot alone, because its trial was stored with the decision.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2s

# A code is an arm's index, plus CONFIRM in that phase, plus GENERATION for each earlier trial.
CONFIRM = 0x1000
GENERATION = 0x10000
HOLDOUT_CODE = CONFIRM - 1  # of an id that only the holdout counts; no arm has this index
CODE_TEXTS = [f"{code:04x}" for code in range(2 * CONFIRM)]

DIGEST_BYTES = 12
SLOT_BYTES = 7  # a random block, and an index within it
SIGNED_TRIAL_FORMAT = ">HHI6I4"  # code, rival, start, cohort; the stratum follows
_ROUND_BYTES = 2
_CHECKSUM_BYTES = 5
_CODES = {text: code for code, text in enumerate(CODE_TEXTS)}
_GENERATION_TEXT = re.compile(r"[1-9][0-9]{0,8}")


@dataclass(slots=True)
class ParsedDecisionId:
    round_number: int
    digest: bytes
    locator: bytes
    code: int


def format_code(code: int) -> str:
    """Return the end of a decision id for `code`."""
    if code < GENERATION:
        return CODE_TEXTS[code]
    return f"{CODE_TEXTS[code % GENERATION]}-{code // GENERATION}"


def generate_slots() -> Iterator[bytes]:
    """Yield unique slots. Blocks are random, so workers need no coordination."""
    while True:
        block = secrets.token_bytes(SLOT_BYTES - 1)
        yield from [block + bytes([index]) for index in range(256)]


def build_locator(slot: bytes, code: int, rival: int, started_ms: int, cohort: int) -> bytes:
    """Return the locator of a signed trial, up to its stratum."""
    return slot + (code << 96 | rival << 80 | started_ms << 32 | cohort).to_bytes(14)


class DecisionIds:
    """Issues the ids of round `round_number`, and parses those of any round, under `secret`."""

    def __init__(self, secret: str, round_number: int) -> None:
        # Copying a keyed hash is faster than creating one.
        key = bytes.fromhex(secret)
        self._create_digest = blake2s(b"u" + key, digest_size=DIGEST_BYTES).copy
        self._create_checksum = blake2s(b"d" + key, digest_size=_CHECKSUM_BYTES).copy
        self._round = round_number.to_bytes(_ROUND_BYTES)

    def compute_digest(self, text: str) -> bytes:
        """Return a fixed-size keyed digest of `text`, an id of any length."""
        digest = self._create_digest()
        digest.update(text.encode())
        return digest.digest()

    def compute_request_digest(self, unit_id: str, request_id: str) -> bytes:
        """Return the digest of `request_id`, which is unique only for its `unit_id`."""
        return self.compute_digest(f"{len(unit_id)}:{unit_id}{request_id}")

    def build_prefix(self, digest_and_locator: bytes) -> str:
        """Return the signed part of an id."""
        body, checksum = self._round + digest_and_locator, self._create_checksum()
        checksum.update(body)
        return body.hex() + checksum.hexdigest()

    def parse_id(self, decision_id: str) -> ParsedDecisionId | None:
        """Return the contents of `decision_id`, or None unless this experiment signed it."""
        signed, separator, generation = decision_id.partition("-")
        prefix, code = signed[:-4], _CODES.get(signed[-4:])
        if code is None or (separator and not _GENERATION_TEXT.fullmatch(generation)):
            return None
        try:
            body = bytes.fromhex(prefix)[:-_CHECKSUM_BYTES]
        except ValueError:
            return None
        checksum = self._create_checksum()
        checksum.update(body)
        if body.hex() + checksum.hexdigest() != prefix:
            return None
        locator_start = _ROUND_BYTES + DIGEST_BYTES
        return ParsedDecisionId(
            int.from_bytes(body[:_ROUND_BYTES]),
            body[_ROUND_BYTES:locator_start],
            body[locator_start:],
            code + GENERATION * int(generation) if separator else code,
        )
