"""The tallies by which a batch chooses: where they start, and what they say in words."""

from collections.abc import Iterator

from redis import Redis

from reflexq.memory.evidence.choices import Tallies, Tally, read_tallies, tally_fields
from reflexq.memory.evidence.retries import are_retries_wasted
from reflexq.memory.store.lessons import LessonStore
from reflexq.pipelines.options import Options
from reflexq.pipelines.records import Aid

_WORDS: dict[Aid, tuple[str, str, str]] = {
    "examples": ("First trials are shown examples", "First trials go without examples", "them"),
    "lessons": ("First trials are shown new lessons", "First trials go without lessons", "them"),
    "history": (
        "Retries see the last answer and its feedback",
        "Retries are fresh samples, without the last answer",
        "it",
    ),
    "reflection": ("Retries get a reflection", "Retries get no reflection", "one"),
}


def remembered_tallies(redis: Redis, options: Options) -> dict[str, int]:
    """What a new batch starts from. If it is to learn, the older evidence fades for good."""
    if not options.recalls:
        return {}
    record = LessonStore(redis, options.namespace).track_record
    tallies = read_tallies(record.tallies(options.model))
    if options.shares_lessons:
        tallies = {aid: tally.faded() for aid, tally in tallies.items()}
        record.set_tallies(options.model, dict(tally_fields(tallies)))
    return {field: count for field, count in tally_fields(tallies) if count}


def choices_in_words(tallies: Tallies, options: Options) -> Iterator[str]:
    """One sentence for each choice that is the batch's to make."""
    shows = options.withhold and options.recalls
    is_free: dict[Aid, bool] = {
        "examples": bool(shows and options.examples and options.max_examples),
        "lessons": bool(shows and options.max_lessons),
        "history": options.strategy == "auto",
        "reflection": options.strategy == "auto" and not tallies["history"].is_dropped,
    }
    if options.escalate_to and is_free["history"] and are_retries_wasted(tallies, options):
        retries = tallies["history"]
        passes = _of(retries.passed + retries.without_passed, retries.shown + retries.without)
        yield f"Failures go straight to {options.escalate_to}: {passes} retries passed without it."
        is_free |= {"history": False, "reflection": False}
    for aid, tally in tallies.items():
        if tally.shown and is_free[aid]:
            yield _sentence(aid, tally) + _exception(aid, tallies)


def _exception(aid: Aid, tallies: Tallies) -> str:
    lessons, examples = tallies["lessons"], tallies["examples"]
    if aid != "lessons" or lessons.is_dropped or not lessons.is_unproven or examples.is_dropped:
        return ""
    return " That is no clear gain, so a frozen or unchecked trial with examples gets no new one."


def _sentence(aid: Aid, tally: Tally) -> str:
    used, dropped, it = _WORDS[aid]
    with_it = f"{_of(tally.passed, tally.shown)} passed with {it}"
    if not tally.without:
        return f"{used}: {with_it}, and none has gone without."
    evidence = f"{with_it}, and {_of(tally.without_passed, tally.without)} without"
    if not tally.is_dropped:
        return f"{used}: {evidence}."
    saving = ", for fewer tokens" if tally.margin and not tally.is_harmful else ""
    return f"{dropped}: {evidence}{saving}."


def _of(passes: int, trials: int) -> str:
    return f"{passes:,} of {trials:,}"
