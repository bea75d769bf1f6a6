"""What the peers that have no prompts of their own say to the model. Shorter than reflexq's."""

from collections.abc import Sequence

from peers.workload import Case


def to_actor(case: Case, reflection: str, lessons: Sequence[str] = ()) -> str:
    return "\n\n".join(filter(None, [case.prompt, *lessons, reflection]))


def to_reflector(case: Case, answer: str) -> str:
    return f"Task: {case.prompt}\nAnswer: {answer}\nCheck: {case.feedback}\nWhat should change?"
