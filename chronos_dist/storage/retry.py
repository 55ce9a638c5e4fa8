"""The retry policy for Delta commits that conflict with a concurrent writer."""

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

INITIAL_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 1.0


def create_retry_policy(
    max_attempts: int, retry_on: tuple[type[Exception], ...] = (), *, reraise: bool = False
) -> Retrying:
    """Returns a policy that retries on `retry_on` and on `tenacity.TryAgain`, with randomized exponential backoff.

    After `max_attempts` failures it raises the last error if `reraise` is set, and `tenacity.RetryError` otherwise.
    """
    return Retrying(
        retry=retry_if_exception_type(retry_on),
        stop=stop_after_attempt(max_attempts),
        wait=wait_random_exponential(multiplier=INITIAL_BACKOFF_SECONDS, max=MAX_BACKOFF_SECONDS),
        reraise=reraise,
    )
