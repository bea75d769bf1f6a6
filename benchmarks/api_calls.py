"""Learns the rules of a made-up API from its errors, and scores first tries on unseen calls.

    python benchmarks/api_calls.py [flags of `reflexq compare`]

The tasks are the demo's kind, and model-written: ten functions with one rule each, three calls of
each to learn on, and ten to score. It runs on the local model unless told otherwise. The same
command resumes a run that was stopped.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from comparing import compare_on, print_against_fixed, print_target
from public_data import Row

from reflexq.demo.tasks import SYSTEM

ARMS = "--arms=none,flat,retrieved,lessons,examples,both"
LEARNT_ON = 3


class Function(NamedTuple):
    name: str
    prompt: str
    error: str
    right: str
    """The arguments that it accepts for a value."""
    values: str


FUNCTIONS = (
    Function(
        "play",
        'Use play(song) to play the song "{}".',
        'song must end with ".mp3"',
        '"{}.mp3"',
        "sunrise waves lullaby tango thunder echoes carnival moonlight polka drift ember jig rain",
    ),
    Function(
        "order_food",
        'Use order_food(item) to order "{}".',
        "item must be a list",
        '["{}"]',
        "pizza soup salad sushi noodles curry tacos bread rice dumplings pasta stew pancakes",
    ),
    Function(
        "delete_file",
        "Use delete_file(name) to delete {}.",
        "the call must include confirm=True",
        '"{}", confirm=True',
        "report.pdf backup.zip todo.txt scan.jpg notes.md draft.doc map.png old.log plan.xls "
        "bill.pdf memo.txt icon.svg data.csv",
    ),
    Function(
        "paint",
        "Use paint(colour) to paint the wall {}.",
        "colour must be in upper case",
        '"{}".upper()',
        "red blue green yellow white black pink grey orange purple brown beige teal",
    ),
    Function(
        "send_message",
        "Use send_message(user) to send a message to the user {}.",
        'user must start with "@"',
        '"@{}"',
        "admin guest owner support tenant driver porter nurse baker coach tutor vet plumber",
    ),
    Function(
        "dim_lights",
        "Use dim_lights(level) to dim the lights to {}.",
        'level must be a string that ends with "%"',
        '"{}%"',
        "10 25 40 55 70 85 15 30 45 60 75 90 20",
    ),
    Function(
        "set_thermostat",
        "Use set_thermostat(degrees) to set the heating to {}.",
        'the call must include unit="C"',
        '{}, unit="C"',
        "18 21 24 16 17 19 20 22 23 25 26 27 15",
    ),
    Function(
        "open_site",
        "Use open_site(address) to open {}.example in the browser.",
        'address must start with "https://"',
        '"https://{}.example"',
        "news mail shop bank maps wiki video radio forum photos travel games books",
    ),
    Function(
        "lock_door",
        "Use lock_door(number) to lock door {}.",
        "number must be a string",
        '"{}"',
        "1 2 3 4 5 6 7 8 9 11 12 13 14",
    ),
    Function(
        "feed_pet",
        "Use feed_pet(pet) to feed the {}.",
        "feed_pet has been renamed to give_food",
        '"{}"',
        "cat dog rabbit parrot hamster turtle goldfish pony ferret canary lizard goat mouse",
    ),
)

# Only the right call is recorded, and any other raises the rule. So a failed test reveals nothing.
_API = """
done = []

def arguments(*given, **named):
    return (*given, *named.values())

def {accepting}(*given, **named):
    if arguments(*given, **named) != arguments({right}):
        raise ValueError({error!r})
    done.append("it")
"""
_RENAMED = """
def feed_pet(*given, **named):
    raise ValueError({error!r})
"""


def as_tasks(part: slice) -> Iterator[Row]:
    for function in FUNCTIONS:
        is_renamed = "renamed" in function.error
        for value in function.values.split()[part]:
            setup = (_API + _RENAMED * is_renamed).format(
                accepting="give_food" if is_renamed else function.name,
                right=function.right.format(value),
                error=function.error,
            )
            yield {
                "id": f"{function.name}-{value}",
                "system": SYSTEM,
                "prompt": function.prompt.format(value),
                "check": {"type": "python", "setup": setup, "tests": "assert len(done) == 1"},
            }


def main() -> int:
    parts = as_tasks(slice(LEARNT_ON)), as_tasks(slice(LEARNT_ON, None))
    code, report = compare_on(*parts, [ARMS, *sys.argv[1:]])
    if report and {"flat", "retrieved"} <= report.arms.keys():
        ours, flat = (report.arms[arm].first_try for arm in ("retrieved", "flat"))
        print_against_fixed(report, 0.85)
        doubles = ours.solved > 0 and ours.solved >= 2 * flat.solved
        print_target("Twice the flat list", doubles, f"{ours.solved} against {flat.solved}")
    return code


if __name__ == "__main__":
    raise SystemExit(main())
