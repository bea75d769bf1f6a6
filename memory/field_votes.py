"""How far the references of similar tasks bear out an answer that is a JSON object, or calls."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from reflexq.memory.labels import vote_weight
from reflexq.memory.lesson import Neighbour
from reflexq.pipelines.checks.answers.calls import read_calls
from reflexq.pipelines.checks.answers.json_value import object_in
from reflexq.pipelines.checks.fields import folded
from reflexq.pipelines.common.fields import filled_fields

# In capitals, so that no folded value equals them.
_QUOTED, _FREE = "QUOTED", "FREE"


def field_support(answer: str, prompt: str, neighbours: Sequence[Neighbour]) -> float | None:
    """The share of the votes for its weakest field. None unless it and some of them are objects.

    Whole objects seldom recur, so each field is voted on. A field that is left out has the votes
    of those that lack it too. A value has the votes of those with one of its kind: quoted from the
    task, or else the same value if that recurs, as a category does.
    """
    if (own := _values(answer, prompt)) is None:
        return None
    found = ((_values(one.example.text, one.source.task), vote_weight(one)) for one in neighbours)
    ballots = [(values, weight) for values, weight in found if values is not None]
    if not ballots:
        return None
    seen = Counter(field for values, _ in ballots for field in values.items())

    def kind(values: dict[str, str], name: str) -> str | None:
        value = values.get(name)
        return value if value in (None, _QUOTED) or seen[name, values[name]] > 1 else _FREE

    def share(name: str) -> float:
        cast = [(kind(one, name), w) for one, w in ballots if name in one or name not in own]
        # As among labels, there is one blank vote.
        return sum(w for one, w in cast if one == kind(own, name)) / (1 + sum(w for _, w in cast))

    return min(map(share, {*own, *(name for name, _ in seen)}), default=1.0)


@lru_cache(maxsize=1024)
def _values(answer: str, prompt: str) -> dict[str, str] | None:
    value = object_in(answer)
    if value is None and (calls := read_calls(answer, None)):
        value = {call["name"]: call["arguments"] or True for call in calls}
    if value is None:
        return None
    text = folded(prompt)
    values = {name: folded(str(one)) for name, one in filled_fields(value).items()}
    return {name: _QUOTED if one in text else one for name, one in values.items()}
