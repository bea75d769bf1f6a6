import re
from pathlib import Path

import reflexq.workers
from reflexq.workers.ledger.scripts import source_of

SHARED = re.compile(r"^local (?:function (\w+)|([A-Z_]+) =)", re.MULTILINE)


def names_defined(source):
    return {function or constant for function, constant in SHARED.findall(source)}


def test_every_script_includes_the_functions_that_it_uses():
    """Lua would find a missing one only on the branch that calls it."""
    paths = list(Path(reflexq.workers.__file__).parent.rglob("*.lua"))
    shared = names_defined("".join(path.read_text("utf-8") for path in paths))
    assert {"holds", "TODAY"} <= shared
    for path in paths:
        code = re.sub(r"--.*|'[^'\n]*'", "", source_of(path.parent, path.stem))
        used = set(re.findall(r"(?<![.\w])(\w+(?=\()|[A-Z_]+\b)", code))
        assert used & shared <= names_defined(code), path.name
