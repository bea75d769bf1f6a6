"""Chooses how much of a prompt's start to cache. CTranslate2 can reuse one piece a prompt."""

from collections import Counter
from collections.abc import Iterable

from reflexq.local_model.chat_format import Prompt, Tokens

MAX_CACHED_TOKENS = 2048
# Setting a preamble apart takes one more pass over the weights, which a shorter one does not repay.
_FEWEST_TOKENS = 16
_MOST_REMEMBERED = 100_000


class Preambles:
    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def notice(self, prompts: Iterable[Prompt]) -> None:
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.update(hash(opening) for prompt in prompts for opening in _cacheable(prompt))

    def of(self, prompt: Prompt) -> Tokens:
        """The longest opening that is shared by a third of the prompts that begin like this one.

        So a template's fixed turns are cached, but the examples recalled for one task are not.
        """
        counts = {opening: self._seen[hash(opening)] for opening in _cacheable(prompt)}
        alike = max(counts.values(), default=0)
        usual = [opening for opening, count in counts.items() if count > alike / 3]
        return max(usual, key=len, default=())


def _cacheable(prompt: Prompt) -> list[Tokens]:
    return [one for one in prompt.openings if _FEWEST_TOKENS <= len(one) <= MAX_CACHED_TOKENS]
