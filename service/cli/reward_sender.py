"""Send rewards to the batch route, with retries."""

import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import polars as pl

from bandit import limits
from bandit.errors import Unavailable
from service.cli.remote import ApiClient, ConnectionFailed, Document

_CONCURRENT_REQUESTS = 2  # the server works on one batch while Redis works on the other
_FIRST_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.05, 2.0


class RewardSender:
    """Sends to the experiment `name`, and retries while it is unavailable for `retry_seconds`."""

    def __init__(self, client: ApiClient, name: str, retry_seconds: float) -> None:
        self._client = client
        self._name = name
        self._retry_seconds = retry_seconds
        self._has_connected = False
        self._stopped = Event()

    def send_rows(self, frames: Iterable[pl.DataFrame]) -> Generator[pl.DataFrame]:
        """Yield the rows of `frames`, in order, with a `status` or else an `error`.

        A row's `request` is sent unless it has an `error` already.
        """
        pending: deque[Future[pl.DataFrame]] = deque()
        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as threads:
            try:
                for frame in frames:
                    for rows in frame.iter_slices(limits.BATCH):
                        pending.append(threads.submit(self._send_batch, rows))
                        if len(pending) > 10 * _CONCURRENT_REQUESTS:
                            yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                self._stopped.set()
                threads.shutdown(cancel_futures=True)

    def _send_batch(self, rows: pl.DataFrame) -> pl.DataFrame:
        requests, errors = rows["request"].to_list(), rows["error"].to_list()
        statuses: list[str | None] = [None] * rows.height
        unsent = [index for index, error in enumerate(errors) if error is None]
        deadline, delay = time.monotonic() + self._retry_seconds, _FIRST_DELAY_SECONDS
        while unsent:
            sent, unsent, cause = unsent, [], ""
            for index, result in zip(
                sent, self._post_requests([requests[i] for i in sent]), strict=True
            ):
                if "error" not in result:
                    statuses[index] = result["status"]
                elif result["error"]["retryable"]:
                    unsent.append(index)
                    cause = result["error"]["detail"]
                else:
                    errors[index] = result["error"]["detail"]
            if unsent and (time.monotonic() + delay > deadline or self._stopped.wait(delay)):
                raise Unavailable(f"{cause} (retried for {self._retry_seconds:g} s)")
            delay = min(2 * delay, _MAX_DELAY_SECONDS)
        return rows.with_columns(
            status=pl.Series(statuses, dtype=pl.String), error=pl.Series(errors, dtype=pl.String)
        )

    def _post_requests(self, requests: list[str]) -> list[Document]:
        """A retryable failure of the whole call is returned as the result of each request."""
        body = f'{{"requests":[{",".join(requests)}]}}'.encode()
        try:
            results = self._client.post_json(self._name, "reward-batch", body=body)["results"]
        except Unavailable as error:
            if isinstance(error, ConnectionFailed) and not self._has_connected:
                raise  # a wrong address is more likely than a restart
            results = [{"error": {"retryable": True, "detail": str(error)}}] * len(requests)
        self._has_connected = True
        return list(results)
