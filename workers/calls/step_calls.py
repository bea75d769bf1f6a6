"""A step's model calls: replay a recorded reply, or call, and find out whose fault a failure is.

An HTTP status does not say whether the prompt or the endpoint is at fault, and a batch's first and
last tasks have no others to compare with. So the endpoint is probed: it gets the same request, with
a few harmless words for the prompt. If that is answered, the task ends in `error`. If not, the
probe's error goes to the step, which waits or pauses the batch.
"""

from collections.abc import Mapping
from typing import Any

from reflexq.memory.store.keys import Condition
from reflexq.pipelines.errors import TaskFault, TooLong
from reflexq.pipelines.models.endpoint import Refused, RequestFailed, TimedOut
from reflexq.pipelines.replies import Reply
from reflexq.workers.calls.accounts import StepAccount, probe_key
from reflexq.workers.calls.call import call_model
from reflexq.workers.calls.waves.parking import park
from reflexq.workers.ledger.runs.claim import Claim
from reflexq.workers.settings.environment import Settings

# In JSON mode, OpenAI refuses a prompt that lacks the word.
PROBE = "Reply with only this JSON: {}"
_ASKED = {"role": "user", "content": PROBE}


class StepCalls:
    def __init__(
        self, claim: Claim, settings: Settings, no_deletion: Condition | None = None
    ) -> None:
        self._claim, self._account = claim, StepAccount(claim, settings)
        self._no_deletion = no_deletion
        self._too_long: list[tuple[Mapping[str, Any], TooLong]] = []

    def replay_or_call(self, request: Mapping[str, Any], key: str) -> Reply:
        if (recorded := self._claim.journal.reply(key)) is not None:
            return recorded
        if self._claim.options.batch_api:
            park(self._claim, request, key, self._no_deletion)
        # Shortening can leave a prompt as it was, and one that is too long need be sent only once.
        for earlier, error in self._too_long:
            if earlier == request:
                raise error
        try:
            return self._call_and_diagnose(request, key)
        except TooLong as error:
            self._too_long.append((request, error))
            raise

    def _call_and_diagnose(self, request: Mapping[str, Any], key: str) -> Reply:
        try:
            return call_model(self._account, request, key)
        except Refused as error:
            self._probe(request)
            raise TaskFault(error.refusal) from None
        except RequestFailed as error:
            if not self._is_time_to_probe(error):
                raise
        self._probe(request)
        try:
            # An outage may have ended just before the probe.
            return call_model(self._account, request, key)
        except RequestFailed as error:
            raise TaskFault(f"{error} It kept failing, though the endpoint is up.") from None

    def _is_time_to_probe(self, error: RequestFailed) -> bool:
        failures = self._claim.failures.count(error)
        # A probe is answered quickly, so it would pass a `call_timeout` that no task can meet.
        if isinstance(error, TimedOut) and not failures.batch_calls:
            return False
        return failures.seconds >= self._claim.options.outage_timeout

    def _probe(self, request: Mapping[str, Any]) -> None:
        # The roles stay, since some models refuse every system message.
        messages = [{**message, "content": PROBE} for message in request["messages"]]
        if self._claim.task.messages:  # The order of a chat's turns is that one task's doing.
            messages = [*filter(lambda one: one["role"] == "system", messages[:1]), _ASKED]
        call_model(self._account, {**request, "messages": messages}, probe_key())
