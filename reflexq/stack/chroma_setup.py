"""Makes Chroma's folder and configuration ready for its server."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from reflexq.workers.open_files import raise_file_limit

_MARKER = "vectors-only"
_FILES_AN_INDEX = 4
# The rest are for SQLite and for the workers' connections.
_SHARE_FOR_INDEXES = 3 / 8
# An open index also takes memory, so there is a bound even where files are plenty.
_MOST_INDEXES = 512


def discard_if_unfit(folder: Path) -> None:
    """Nothing is lost, since an empty Chroma is filled again from Redis.

    Version 0.1 gave Chroma the lessons' text, which outlives a deletion in SQLite's free pages.
    """
    if (folder / _MARKER).exists() and _is_readable(folder / "chroma.sqlite3"):
        return
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    (folder / _MARKER).touch()


def _is_readable(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorname not in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
    return True


def write_config(folder: Path, host: str, port: int) -> Path:
    """By default Chroma closes no index, and so runs out of files."""
    room = int(raise_file_limit() * _SHARE_FOR_INDEXES / _FILES_AN_INDEX)
    # With more shards, two indexes that are both in use could push each other out.
    pool = {"capacity": min(_MOST_INDEXES, room), "shards": 1}
    config = {
        "persist_path": str(folder),
        "listen_address": host,
        "port": port,
        "segment_manager": {"hnsw_index_pool_cache_config": {"memory": pool}},
    }
    path = folder / "config.yaml"
    path.write_text(json.dumps(config, ensure_ascii=False), "utf-8")
    return path
