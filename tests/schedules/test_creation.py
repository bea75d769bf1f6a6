import pytest

from reflexq import Client, InputError
from tests.schedules.support import MODEL
from tests.support import charges

CRON = {"every": None, "cron": "0 2 * * *"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"name": "a:b"}, "not a valid name"),
        ({"every": None}, 'Give either "cron"'),
        ({"every": 0.5}, "whole seconds"),
        ({"every": "soon"}, "soon"),
        ({"timezone": "Europe/Paris"}, "An interval has no time zone"),
        (CRON | {"cron": "61 * * * *"}, "bad minute"),
        (CRON | {"cron": "0 0 31 2 *"}, "bad day-of-month"),
        (CRON | {"cron": "* * * * * *"}, "five fields"),
        (CRON | {"timezone": "Europe/Pariss"}, 'Did you mean "europe/paris"'),
        ({"tasks": None}, "one job of"),
        ({"clean_up": "30d"}, "not tasks and clean_up"),
        ({"tasks": None, "clean_up": "30d"}, "no use for"),
        ({"tasks": [{"prompt": "Hi."}]}, "task 1: there is no check"),
        ({"tasks": None, "watch": "absent.jsonl"}, "Cannot watch"),
        ({"tasks": None, "watch": ".", "out": "."}, "would be read as tasks"),
        ({"tasks": None, "source": "absent"}, 'unknown source "absent"'),
        ({"tasks": None, "consolidate": "a b"}, "not a valid name"),
        ({"sink": "absent"}, 'unknown sink "absent"'),
        ({"webhook": "https://hooks.invalid"}, "unknown webhook"),
        ({"out": "absent"}, "must be a folder"),
        ({"overlap": "never"}, "'skip', 'queue' or 'allow'"),
        ({"grace": "1m"}, "has no effect"),
        ({"limit": 1}, "goes with watch or source"),
        ({"max_trails": 2}, 'Did you mean "max_trials"'),
        ({"model": "local"}, "served only under `reflexq up`"),
    ],
)
def test_what_could_never_work_is_refused_at_creation(rig, monkeypatch, tmp_path, given, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message) as refusal:
        rig.create(**{"tasks": charges(1), **given})
    assert str(refusal.value).endswith("\nNothing was scheduled.")
    assert rig.client.schedules.list() == []


def test_a_name_belongs_to_one_schedule(rig):
    rig.create("nightly", tasks=charges(1))
    with pytest.raises(InputError, match="exists"):
        rig.create("nightly", tasks=charges(2))
    with pytest.raises(InputError, match='Did you mean "nightly"'):
        rig.client.schedules.get("nighty")
    assert len(list(rig.store.tasks(rig.client.schedules.get("nightly").name))) == 1


def test_on_the_local_stack_a_schedule_says_that_it_needs_up(bare):
    with Client(home=bare.settings.home) as client, pytest.raises(InputError, match="`reflexq up`"):
        client.schedules.create(
            "s", every="1h", tasks=charges(1), base_url="http://model.invalid", **MODEL
        )
