"""Takes deleted text out of the places that keep copies of it."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from redis import ResponseError

from reflexq.memory.evidence.withdrawal import LostTexts
from reflexq.memory.store.projects import namespaces_used
from reflexq.pipelines.options import Options
from reflexq.workers.ledger.keys import batch_key
from reflexq.workers.steps.files import discard

log = logging.getLogger(__name__)

_ERASED_LINE = b'{"message": "This line was about a batch that has been deleted."}'
_POLL_SECONDS = 0.02
_WRITING = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_BATCHES = "reflexq:batches"


def erase_quotations(redis: Any, namespace: str, lost: LostTexts) -> None:
    """Deletes the texts from every batch's stored prompts, which then show a gap."""
    # The first release left a lesson that had to be escaped in its prompt's frame, which is JSON.
    escaped = [json.dumps(text, ensure_ascii=False)[1:-1] for text in lost.texts if "\\" in text]
    for batch in _batches_in(redis, namespace):
        # Those that have not gone out in a wave are made afresh.
        redis.unlink(batch_key(batch, "requests"))
        key = batch_key(batch, "texts")
        for field, kept in redis.hscan_iter(key, count=1000):
            if kept in lost or (kept.startswith('[["') and any(one in kept for one in escaped)):
                redis.hdel(key, field)


def erase_files(redis: Any, cache: Path, batch: str) -> None:
    """Deletes this machine's cached copies of the attachments that no other batch uses."""
    others = [batch_key(one, "files") for one in redis.zrange(_BATCHES, 0, -1) if one != batch]
    for digest in filter(str.isalnum, redis.hkeys(batch_key(batch, "files"))):
        if not any(redis.hexists(files, digest) for files in others):
            discard(cache / digest)


def erase_logs(folder: Path, batch: str) -> None:
    """Each of the batch's lines is overwritten where it stands, since workers go on appending."""
    about_it = json.dumps({"batch": batch})[1:-1].encode()
    for path in filter(Path.is_file, folder.glob("*")):
        with path.open("rb") as lines, path.open("r+b") as eraser:
            place = 0
            for line in lines:
                if about_it in line:
                    eraser.seek(place)
                    eraser.write(_ERASED_LINE.ljust(len(line) - 1))
                place += len(line)


def rewrite_redis_files(redis: Any) -> None:
    """Returns once the append-only file and the snapshot, which held the text, are rewritten."""
    try:
        rewritten = None
        # A Redis that was restarted meanwhile has dropped the rewrite, and reports no failure.
        while rewritten != (server := redis.info("server").get("run_id", "")):
            if redis.info("persistence")["aof_enabled"]:
                _rewrite(redis, redis.bgrewriteaof, "aof_last_bgrewrite_status")
            if redis.config_get("save").get("save"):
                _rewrite(redis, redis.bgsave, "rdb_last_bgsave_status")
            rewritten = server
    except ResponseError as error:
        log.warning(
            "The text may stay in Redis's files until BGREWRITEAOF or BGSAVE is run there. %s",
            error,
        )


def _rewrite(redis: Any, begin: Callable[[], object], status: str) -> None:
    # One that is under way may predate the deletion, so wait and start another.
    _await_writing(redis)
    try:
        begin()
    except ResponseError as error:
        if "already in progress" not in str(error):
            raise
    if _await_writing(redis)[status] != "ok":
        raise ResponseError("It could not write a new file. Is its disk full?")


def _await_writing(redis: Any) -> Any:
    while any((state := redis.info("persistence"))[flag] for flag in _WRITING):
        time.sleep(_POLL_SECONDS)
    return state


def _batches_in(redis: Any, namespace: str) -> Iterator[str]:
    for batch in redis.zrange(_BATCHES, 0, -1):
        stored = redis.hget(batch_key(batch), "options")
        if stored and namespace in namespaces_used(redis, Options.model_validate_json(stored)):
            yield batch
