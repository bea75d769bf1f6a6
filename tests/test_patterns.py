"""Before Python 3.11.5, as in Debian 12, `re` can lose its place in a possessive repeat of a group.

An atomic group around a plain repeat means the same, and works. So does the package `regex`.
"""

import re

from tests.support import ROOT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_no_module_gives_re_a_possessive_repeat_of_a_group():
    folders = ("reflexq", "workers", "memory", "pipelines")
    sources = {path: path.read_text() for top in folders for path in (ROOT / top).rglob("*.py")}
    using_re = {path: text for path, text in sources.items() if "import re\n" in text}
    assert using_re
    assert [path for path, text in using_re.items() if POSSESSIVE_GROUP.search(text)] == []
