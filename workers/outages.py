"""What a step does when a service that it needs is down."""

import random

from reflexq.pipelines.endpoint import RequestFailed
from reflexq.pipelines.errors import Blocked, TaskFault, Unavailable
from reflexq.pipelines.options import Options
from reflexq.workers.leases import Failures

_LONGEST_WAIT = 15


def wait_before_retry(error: Unavailable, failures: Failures, options: Options) -> float:
    """Seconds to wait. Once patience has run out, raises the error that settles the matter."""
    if failures.seconds < options.outage_timeout:
        backoff = min(_LONGEST_WAIT, 0.25 * 2.0 ** min(failures.attempts, 10))
        # Jitter, so that a window of steps that failed together does not come back together.
        return max(error.retry_after or 0, backoff * random.uniform(0.5, 1))
    story = f"{error} Tried {failures.attempts} times in {failures.seconds:.0f} s."
    # Up to a window of calls may have been under way as a true outage began.
    if isinstance(error, RequestFailed) and failures.calls_succeeded > options.concurrency:
        raise TaskFault(f"{story} Other tasks' calls went through meanwhile.")
    raise Blocked(story)
