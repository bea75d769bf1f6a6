"""Quick and seeded. For a long search, set FUZZ_EXAMPLES to a large number."""

import gzip
import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexq import InputError
from reflexq.pipelines.checks.fences import fences
from reflexq.pipelines.checks.json_answer import NoJson, extract_json
from reflexq.pipelines.checks.judge_reply import read_judgement
from reflexq.pipelines.checks.python_answer import extract_code
from reflexq.pipelines.checks.sql_text import comparisons, extract_query, is_ordered
from reflexq.pipelines.checks.stated_answer import opening_sentence, stated_answer
from reflexq.pipelines.records import Reply
from reflexq.pipelines.reflection import MAX_LESSON_CHARACTERS, MAX_LESSONS, read_reflection
from reflexq.pipelines.tools.protocols import TextProtocol
from reflexq.pipelines.tools.use import TOOLS
from tests.files.support import FORMATS, read
from tests.files.test_formats import ROWS
from tests.files.test_layouts import GSM8K, HUMANEVAL, MBPP, request

searching = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "40")))

PIECES = [
    *"\n\n\r\t \0{}[]()\"'`\\,:;.*#-=>|0?：。é茶\u2028\x0c\x85\uffff²",
    *("```", "```python\n", "```json\n", "```sql\n", "~~~", "\n```\n", "    ", "**", "####", "//"),
    *("/*", "*/", "--", "<answer>", "</answer>", "\\boxed{", "\\ud83d", "1e999", "NaN", "None"),
    *(
        "Answer: ",
        "The answer is ",
        "Fixed:",
        "Wait, ",
        "Lesson: ",
        "Reflection: ",
        "教训：",
        "1. ",
    ),
    *('{"score": ', '"passed": true', '{"lessons": ["', '"feedback": "', '{"code": "', "8", "A) "),
    *("Action: ", "python", "Input: ", "Observation:", "finish[", "SELECT ", " FROM t", "WITH "),
    *("ORDER BY", " IN ", "def f(x):", "return x", "class ", "import ", "lambda ", "@", "f(1)"),
]
replies = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | replies,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "messages", "text", "é"]), inner
        )
    ),
    max_leaves=5,
)


def stores(value):
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()


def reflection(reply):
    for cut_off in (False, True):
        stores(found := read_reflection(reply, cut_off))
        assert len(found.lessons) <= MAX_LESSONS
        assert all(0 < len(lesson) <= MAX_LESSON_CHARACTERS for lesson in found.lessons)


def move(reply):
    tools = TOOLS.build({"type": "python"}).tools()
    stores(TextProtocol(tools, []).read(Reply(text=reply), is_eager=True)._replace(calls=()))
    for call in TextProtocol(tools, []).read(Reply(text=reply), is_eager=True).calls:
        stores(call.model_dump())


def judgement(reply):
    for is_scored in (False, True):
        stores(said := read_judgement(reply, "draft {}", is_scored=is_scored))
        assert said is None or 0 <= said.score <= 10


def json_value(reply):
    with suppress(NoJson):
        stores(extract_json(reply, {"type": "object"}))


def stated(reply):
    stores([stated_answer(reply), opening_sentence(reply)])


def code(reply):
    stores(extract_code(reply, "```python\ndef f(x):\n```", "", "assert f(1)"))


def query(reply):
    stores([extract_query(reply), is_ordered(reply), list(comparisons(reply))])


PARSERS = [reflection, move, judgement, json_value, fences, stated, code, query]


@searching
@given(replies)
def test_no_reply_breaks_a_parser_or_gives_what_cannot_be_stored(reply):
    for parse in PARSERS:
        parse(reply)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(saved, kind):
    whole = FORMATS[kind](ROWS)
    patch = st.binary(max_size=3) | st.sampled_from(PIECES).map(str.encode)

    @searching
    @given(
        st.lists(st.tuples(st.integers(0, len(whole)), st.integers(0, 3), patch), max_size=4),
        st.booleans(),
    )
    def survives(edits, is_packed):
        content = whole
        for at, cut, added in edits:
            content = content[:at] + added + content[at + cut :]
        with suppress(InputError):
            read(saved(gzip.compress(content) if is_packed else content, f"t.{kind}"))

    survives()


@searching
@given(st.sampled_from([HUMANEVAL, MBPP, GSM8K, request(("user", "p")), ROWS[0]]), st.data())
def test_any_value_in_a_known_layout_is_read_or_refused(row, data):
    column = data.draw(st.sampled_from([*row, "metadata", "check.type", "", "."]))
    with suppress(InputError):
        read([row | {column: data.draw(values)}], check={"type": "rubric"})


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv"])
@searching
@given(
    texts=st.lists(replies.map(lambda text: f"<{text}>".replace("\r", "")), min_size=1, max_size=3)
)
def test_any_text_comes_back_as_it_was_saved(saved, kind, texts):
    rows = [{"prompt": text, "expected": "1"} for text in texts]
    assert [task["prompt"] for task in read(saved(FORMATS[kind](rows), f"t.{kind}"))] == texts
