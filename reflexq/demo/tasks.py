"""Calls to a made-up API whose rules show only in its error messages."""

from typing import Any, NamedTuple

from reflexq.pipelines.task import Task

DEMO_OPTIONS: dict[str, Any] = {
    # One task of each kind at a time, so that the next can learn from it.
    "concurrency": 3,
    "strategy": "reflexion",
    "max_trials": 3,
    "temperature": 0,
    # The demo is too short to measure the effect of recall.
    "withhold": False,
    "scouts": False,
    "actor": {"max_tokens": 40},
    "reflector": {"max_tokens": 80},
}

SYSTEM = (
    "You control a home through Python functions that already exist. "
    'Reply with one function call and nothing else, such as water("roses").'
)

# The model never sees this code. `done` records each request without its required format, so that
# a failed assertion does not give away the rule. Only the error messages do.
_API = """
done = []

def play(song):
    if not song.endswith(".mp3"):
        raise ValueError('song must end with ".mp3"')
    done.append(("play", song.removesuffix(".mp3").lower()))

def order_food(item):
    if not isinstance(item, list):
        raise ValueError("item must be a list")
    done.extend(("order_food", each.lower()) for each in item)

def delete_file(name, confirm=False):
    if confirm is not True:
        raise ValueError("the call must include confirm=True")
    done.append(("delete_file", name))
"""


class Kind(NamedTuple):
    function: str
    prompt: str
    values: tuple[str, ...]

    def task(self, value: str, id: str) -> Task:
        test = f"assert done == [({self.function!r}, {value!r})]"
        return Task(
            id=id,
            system=SYSTEM,
            prompt=self.prompt.format(value),
            check={"type": "python", "setup": _API, "tests": test},
            metadata={"kind": self.function},
        )


KINDS = (
    Kind("play", 'Use play(song) to play the song "{}".', ("sunrise", "waves", "lullaby", "tango")),
    Kind("order_food", 'Use order_food(item) to order "{}".', ("pizza", "soup", "salad", "sushi")),
    Kind(
        "delete_file",
        "Use delete_file(name) to delete {}.",
        ("report.pdf", "backup.zip", "todo.txt", "scan.jpg"),
    ),
)


def demo_tasks() -> list[Task]:
    """The first task of each kind, then the second of each, and so on."""
    rounds = zip(*(kind.values for kind in KINDS), strict=True)
    return [
        kind.task(value, f"{kind.function}-{number}")
        for number, values in enumerate(rounds, 1)
        for kind, value in zip(KINDS, values, strict=True)
    ]
