"""The steps in which a unit is followed after its first window."""

from itertools import pairwise

MAX_WINDOWS_PER_STEP = 32  # a binary metric keeps one bit for each


def compute_exposure_ends(window_seconds: float, min_duration_seconds: float) -> tuple[float, ...]:
    """Return the ages at which the first window and each of three later steps end.

    The last two steps divide the later half of `min_duration_seconds`. The result is empty if
    `window_seconds` already covers that duration.
    """
    if window_seconds >= min_duration_seconds:
        return ()
    first_step_end = min_duration_seconds / 2
    if window_seconds >= first_step_end:
        first_step_end = window_seconds + (min_duration_seconds - window_seconds) / 3
    return (
        window_seconds,
        first_step_end,
        (first_step_end + min_duration_seconds) / 2,
        min_duration_seconds,
    )


def count_step_windows(exposure_ends: tuple[float, ...]) -> tuple[int, ...]:
    """Return how many equal windows each later step of `exposure_ends` is divided into.

    A binary metric counts the windows with a success, so that a long step does not saturate.
    """
    return tuple(
        min(max(round((end - start) / exposure_ends[0]), 1), MAX_WINDOWS_PER_STEP)
        for start, end in pairwise(exposure_ends)
    )
