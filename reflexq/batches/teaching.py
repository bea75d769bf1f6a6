"""Keeps the references of labelled rows as examples, without running the rows, and undoes that."""

import logging
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from reflexq.backend import Backend
from reflexq.batches.deletion import erase_from_disk, withdraw_and_erase
from reflexq.batches.spool import Spool
from reflexq.files.formats.opening import name_of
from reflexq.files.formats.options import Reading
from reflexq.files.tasks.reader import Tasks
from reflexq.memory.evidence.choices import Tally, tally_field
from reflexq.memory.evidence.withdrawal import Withdrawal
from reflexq.memory.learning import example_id_for, keep_example, source_of, teachable_answer
from reflexq.memory.store.lessons import LessonStore
from reflexq.memory.store.teachings import Teaching
from reflexq.pipelines.errors import Blocked, InputError, Unavailable
from reflexq.pipelines.options import Options
from reflexq.pipelines.task import Task
from reflexq.pipelines.text import shorten, well_formed
from reflexq.workers.ledger.admission.headroom import require_room

log = logging.getLogger(__name__)

Progress = Callable[[int, int], object]
"""Is told how many rows are done, and how many there are."""

_Fate = Literal["kept", "changed", "overruled", "skipped"]

_PAGE, _MOST_NAMED = 256, 5
_WARNINGS: dict[_Fate, str] = {
    "skipped": "had no reference to teach",
    "changed": "replaced another answer to the same task",
    "overruled": "changed nothing, since a person has edited, pinned or retired their examples",
}
_NO_REFERENCE = (
    "No row has a reference to teach. Name the column of answers with --column expected=NAME. "
    "A hidden check, and a task with images or tools, teach nothing."
)


@contextmanager
def references_in(rows: Tasks, options: Options, reading: Reading) -> Iterator[Spool]:
    """The rows, once all are valid and at least one has a reference."""
    try:
        with closing(Spool(rows, options, reading=reading, needs_check=False)) as spool:
            if not any(teachable_answer(options.completed(task)) for task in spool.tasks()):
                raise InputError(_NO_REFERENCE)
            yield spool
    except InputError as error:
        raise InputError(f"{error}\nNothing was taught.") from None


def teach(
    backend: Backend,
    store: LessonStore,
    rows: Spool,
    file: Path | None,
    options: Options,
    progress: Progress,
) -> int:
    """Indexes the examples as it goes, so that the next batch need not wait for that."""
    require_room(backend.redis, rows.size)
    name, now = file and well_formed(Path(name_of(file)).name), datetime.now(UTC)
    teaching = Teaching(id=f"t-{secrets.token_hex(4)}", file=name, rows=rows.total, at=now)
    store.teachings.add(teaching)  # First, so that one that is interrupted can be undone.
    store.preambles.learn(rows.some_prompts())
    # What was measured of other examples must not keep these from being shown.
    store.track_record.clear_tallies([tally_field("examples", name) for name in Tally.model_fields])
    fates = _Fates()
    progress(0, rows.total)
    try:
        pages = _taught_pages(store, map(options.completed, rows.tasks()), teaching, fates)
        _index_meanwhile(backend, store, pages, lambda done: progress(done, rows.total))
    finally:
        store.record_curation()
    fates.warn()
    return fates.counts["kept"] + fates.counts["changed"]


def unteach(backend: Backend, store: LessonStore, teaching_id: str | None) -> Teaching:
    """Each example goes back to what its other sources say, or is deleted if it has none."""
    listed = store.teachings.newest_first()
    if not (teaching := next((one for one in listed if teaching_id in (None, one.id)), None)):
        what = "nothing to undo" if teaching_id is None else f'no teaching "{teaching_id}"'
        raise InputError(
            f'The namespace "{store.namespace}" has {what}. For a list: '
            f"reflexq examples teachings --namespace {store.namespace}"
        )
    examples, given = (example.id for example in store.all("examples")), {}
    while page := list(islice(examples, _PAGE)):
        for example, sources in store.sources_of_examples(page).items():
            if taught := [source for source in sources if source.teaching == teaching.id]:
                given[example] = taught
    withdraw_and_erase(backend, Withdrawal(store, given))
    store.teachings.remove(teaching)
    erase_from_disk(backend, lessons=True)
    return teaching


def _taught_pages(
    store: LessonStore, tasks: Iterator[Task], teaching: Teaching, fates: "_Fates"
) -> Iterator[int]:
    """After each page, how many rows are stored."""
    while page := list(islice(tasks, _PAGE)):
        for task in page:
            fates.add(_teach_row(store, task, teaching), task)
        yield fates.counts.total()


def _teach_row(store: LessonStore, task: Task, teaching: Teaching) -> _Fate:
    if (answer := teachable_answer(task)) is None:
        return "skipped"
    source = source_of(task).replacing(by_reference=True, teaching=teaching.id, file=teaching.file)
    old = store.get([example_id_for(store, source)]).values()
    new = store.get([keep_example(store, task, answer, source)]).values()
    if any(example.state == "retired" or example.text != answer for example in new):
        return "overruled"
    return "changed" if any(example.text != answer for example in old) else "kept"


class _Fates:
    """How many rows met each fate, and the ids of the first few."""

    def __init__(self) -> None:
        self.counts, self._ids = Counter[_Fate](), defaultdict[_Fate, list[str]](list)

    def add(self, fate: _Fate, task: Task) -> None:
        self.counts[fate] += 1
        if self.counts[fate] <= _MOST_NAMED:
            self._ids[fate].append(repr(shorten(task.id or "", 40)))

    def warn(self) -> None:
        for fate, words in _WARNINGS.items():
            if count := self.counts[fate]:
                ids = ", ".join(self._ids[fate]) + ", ..." * (count > _MOST_NAMED)
                total = f"{self.counts.total():,}"
                log.warning("%s of the %s rows %s. Ids: %s", f"{count:,}", total, words, ids)


def _index_meanwhile(
    backend: Backend, store: LessonStore, pages: Iterator[int], progress: Callable[[int], object]
) -> None:
    """Each page is indexed while the next is stored."""
    stored, indexes = next(pages, 0), True
    with ThreadPoolExecutor(1) as pool:
        while done := stored:
            indexing = pool.submit(_index, backend, store) if indexes else None
            stored = next(pages, 0)
            indexes = bool(indexing and indexing.result())
            progress(done)


def _index(backend: Backend, store: LessonStore) -> bool:
    try:
        backend.index.refresh(store)
    except (Blocked, Unavailable) as error:
        log.warning("The examples are kept, and will be indexed when a batch needs them. %s", error)
        return False
    return True
