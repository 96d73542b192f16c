"""The size limits of the service, each set above real use."""

import math

from bandit.errors import InvalidInput

ARMS = 4_000  # in one round, retired ones included
TESTED_ARMS = 50
MIN_WEIGHT = 1e-4  # of a tested arm
METRICS = 50
SEGMENTS = 10
SEGMENT_VALUES = 300
OVERRIDES = 1_000
SLATE_SIZE = 20
HOLDOUT_SHARE = 0.5  # an equal share of the served units is measured beside the holdout
# An arm has one effect for each value of `personalize_by`, the missing and other values included.
PERSONALIZED_EFFECTS = 25_000  # over all arms
PERSONALIZED_COVARIANCES = 3_000_000  # over all arms: the square of each arm's effect count
ARM_STEPS_RETAINED = 1_000  # in the history, of the steps that retire or restore arms

BATCH = 1_000
ELIGIBLE = 10 * ARMS  # names in one request
BODY_BYTES = 8 * 2**20
JSON_BYTES = 64 * 2**10  # a payload or a context
NESTING = 32  # levels in one

ID_LENGTH = 512
LABEL_LENGTH = 200
PROSE_LENGTH = 10_000

VALUE = 1e15  # sums of squares of such values stay finite
SECONDS = 10 * 365 * 86_400


def compute_max_indices(arm_count: int) -> int:
    """Return the most segment indices that a personalised model of `arm_count` arms may have."""
    return min(PERSONALIZED_EFFECTS // arm_count, math.isqrt(PERSONALIZED_COVARIANCES // arm_count))


def require_batch_size(request_count: int) -> None:
    """Raise `InvalidInput` if `request_count` is above `BATCH`."""
    if request_count > BATCH:
        message = f"requests: at most {BATCH:,} in a batch, not {request_count:,}"
        raise InvalidInput(message, field="requests")
