"""The ways in which a reply gives, changes or withholds its answer, and the kinds of reference."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexq.files.tasks.checking import Checker
from reflexq.pipelines.checks import references
from reflexq.pipelines.options import Options
from tests.pipelines.checks.judging import judge, refusal


def match(reference, reply, prompt="Do it.", **fields):
    return judge({"type": "match", "answer": reference, **fields}, reply, prompt)


def passes(reference, reply):
    """A number must get the same verdict as its text."""
    verdict = match(reference, reply)
    assert isinstance(reference, str) or match(json.dumps(reference), reply) == verdict
    return verdict.passed


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ('{"steps": "8 bags of 9", "answer": "72"}', 72, 8),
        ('{"answer": 72, "reasoning": "At first the answer is 8."}', 72, 8),
        ('{"answer": 72, "steps": [{"answer": 8}], "confidence": 8}', 72, 8),
        ('Here:\n```json\n{"Final Answer": "$1,072.00 in all"}\n```\nI used 8 steps.', 1072, 8),
        ('{"reasoning": "an 8" pipe\nand \\(x\\)", "answer": "72"}', 72, 8),
        ('{\n "reasoning": "8 bags"\n "answer": 72\n', 72, 8),
        ("{'finalAnswer': 'Quito', 'answer': 'Cusco'}", "Quito", "Cusco"),
        ('{"result": {"answer": ["Quito"]}}', "Quito", "result"),
        ('{"explanation": "It says spam.", "label": "ham"}', "ham", "spam"),
        ('{"answer": "\\frac{3}{4}"}', 0.75, 4),
        ('{"answer": "B) tin"}', "B", "A"),
        ('{"answer": false}', False, True),
        ('{"answer": "8"}\nThat missed a bag.\n{"answer": "72"}', 72, 8),
    ],
)
def test_an_answer_inside_json_is_the_one_in_its_field(reply, right, wrong):
    assert passes(right, reply)
    assert not passes(wrong, reply)


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("\\boxed{20}\nI forgot the tip.\n**Final answer:** 23", 23, 20),
        ("<answer>20</answer>\nWith the tip, the answer is 23.", 23, 20),
        ("Answer: 20\nWith the tip: \\boxed{23}", 23, 20),
        ("\\boxed{20}\nWait, I forgot the tip. It comes to 23.", 23, 20),
        ("Answer: Sydney. Actually, it is **Canberra**.", "Canberra", "Sydney"),
        ("\\boxed{23}\nThe answer is rounded to 20 places.", 23, 20),
        ("\\boxed{23}\nWait, let me check: 23 - 3 = 20.", 23, 20),
        ("3 + 20 = 23. The answer is correct.", 23, 20),
        ("The answer is 23.\n\n**Answer:**", 23, 20),
        ("Not Sydney.\n\n**Final Answer**\nCanberra", "Canberra", "Sydney"),
        ("## Answer\n\nCanberra\n\n## Why\n\nIt beat **Sydney**.", "Canberra", "Sydney"),
        ("## Final answer:\n$$\n23\n$$\nThe meal was 20.", 23, 20),
        ("## Answer\n\nThe meal on its own costs 20 dollars.\nWith the tip it is 23.", 23, 20),
        ("Answer: let us work it out.\n20 + 3 = 23", 23, 20),
        ("The answer is the sum.\n20 + 3 = <<20+3=23>>23\nA: 23", 23, 20),
    ],
)
def test_the_last_answer_that_a_reply_states_is_its_answer(reply, right, wrong):
    assert passes(right, reply)
    assert not passes(wrong, reply)


@pytest.mark.parametrize(
    "reply",
    [
        "\\boxed{6\\pi}",
        "Answer: 6 or more",
        "The answer is more than 6.",
        "\\boxed{6 \\sqrt 5}",
        "\\boxed{\\sqrt[3]{6}}",
        "\\boxed{\\frac{\\pi}{6}}",
        "\\boxed{\\frac{6}{x}}",
        "\\boxed{6 + 2i}",
        "\\boxed{6i}",
        "\\boxed{6!}",
        "\\boxed{x - 6}",
        "\\boxed{x \\le 6}",
        "\\boxed{(6, 2)}",
        "\\boxed{6\\frac{1}{2}}",
        "\\boxed{\\log 6}",
        "\\boxed{6^n}",
        "\\boxed{2} and \\boxed{6}",
        "$x = \\boxed{2}$ or $x = \\boxed{6}$",
        "\\boxed{6t}",
        "\\boxed{6 \\text{ or } 7}",
        "\\boxed{6 \\text{ million}}",
        "\\boxed{6.\\overline{3}}",
        "\\boxed{6}\\sqrt{2}",
        "Answer: negative 6",
        "Answer:\n6\n7",
        "Answer: ±6",
        "Answer: +/- 6",
        "Answer: 6√2",
        "Answer: 6 sqrt(2)",
        "Answer: 6 and 2",
        "Answer: 6; 2",
        "Answer: 6 to 8",
        "Answer: 6-8",
        "Answer: 6 1/2",
        "Answer: 6:45",
        "Answer: 6 cats or 7 cats",
        "Answer: 6 hours and 20 minutes",
        "Answer: x = 2 or x = 6",
        "The roots are 2 and 6.",
        "The side is $2\\sqrt 6$.",
        "The angle is π/6.",
        "It is in room B-6.",
        "Use 1.2.6",
        '{"answer": [6, 2]}',
    ],
)
def test_a_number_that_is_only_part_of_the_answer_fails(reply):
    assert not passes(6, reply)


@pytest.mark.parametrize(
    "reply",
    [
        "She has 6 pens.\nAnswer: unknown",
        "She has 6 pens.\nAnswer: seven",
        "She has 6 pens. \\boxed{\\text{no solution}}",
        "She has 6 pens. \\boxed{}",
        "Answer: N/A\nWe only know of the 6 pens.",
        "The answer is impossible to tell from 6 pens.",
        "She has 6 pens, but without a price I cannot determine the cost.",
        "There is not enough information about the 6 pens.",
        '{"reasoning": "She has 6 pens", "answer": null}',
        '{"reasoning": "She has 6 pens", "answer": ""}',
        '{"reasoning": "She has 6 pens"}',
        '{"reasoning": "She has 6 pens',
    ],
)
def test_a_reply_that_gives_no_answer_does_not_pass_on_its_working(reply):
    assert not passes(6, reply)


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        (64, "Answer: 64 tiles"),
        (64, "In all she lays 64 tiles!"),
        (64, "The answer is 64!"),
        (64, "\\boxed{64\\,\\text{cm}^2}"),
        (64, "\\boxed{64^\\circ}"),
        (64, "\\boxed{x = 64}"),
        (64, "\\(\\boxed{\\$64}\\)"),
        (64, "Answer: $64/day"),
        (64, "Answer: 64 - that is 8 rows of 8"),
        (64, "The total is:\n- 64"),
        (64, "\\boxed{2^{6}}"),
        (2.5, "\\boxed{2\\frac{1}{2}}"),
        (2.5, "Answer: 2 1/2 cups"),
        (-0.5, "\\boxed{-\\dfrac12}"),
        (1e-07, "It is 0.0000001"),
        (1969, "On July 20, 1969."),
        (48000, "That makes 48\u202f000 in all."),
        (48000, "\\boxed{48\\,000}"),
        (3048000, "\\boxed{3,\\!048,\\!000}"),
        ("2.50", "It costs $2.5"),
        ("$1,200", "She pays 1200 dollars."),
        ("00501", "The code is 00501."),
        ("3\\sqrt{5}", "\\boxed{\\sqrt{45}}"),
        ("3\\sqrt{5}", "The side is $3 \\sqrt 5$."),
        ("3\\sqrt{5}", "Answer: 3√5 cm"),
        ("\\frac{\\pi}{4}", "Answer: π/4"),
        ("(3, -1)", "\\boxed{\\left( 3,-1 \\right)}"),
        ("x^2 - 1", "Answer: $(x-1)(x+1)$"),
        ("2x+1", "\\boxed{1 + 2x}"),
        ("[0, \\infty)", "\\boxed{\\left[0,\\infty\\right)}"),
    ],
)
def test_the_same_value_passes_however_it_is_spelt(reference, reply):
    assert passes(reference, reply)


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("00501", "Answer: 501"),
        (501, "Answer: 00501"),
        ("1.2.3", "Answer: 1.2"),
        (1.2, "Answer: 1.2.3"),
        ("12e3", "Answer: 12000"),
        ("2024-03-05", "Answer: 2024-05-03"),
        ("1, 2, 3", "\\boxed{3, 2, 1}"),
        ("[1, 2, 3]", "\\boxed{[3, 2, 1]}"),
        ("[2, 1]", "\\boxed{[5, 3]}"),
        ("(3, -1)", "\\boxed{(-1, 3)}"),
        ("(1, 3)", "\\boxed{\\{3, 1\\}}"),
        ("[0, \\infty)", "\\boxed{(0, \\infty)}"),
        ("3\\sqrt{5}", "\\boxed{3\\sqrt{5} \\text{ million}}"),
        ("3\\sqrt{5}", "It is not $3\\sqrt{5}$."),
        ("3\\sqrt{5}", "It is $2$ or $3\\sqrt{5}$."),
        ("2^{-80}", "\\boxed{2^{-90}}"),
        (0, "\\boxed{2^{-90}}"),
        (64, "Answer: 8 \\times 8"),
    ],
)
def test_what_only_looks_like_the_same_value_fails(reference, reply):
    assert not passes(reference, reply)


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "Answer: {}", "<answer>{}</answer>"])
def test_a_reference_may_be_the_json_itself(form):
    assert passes('{"a": 1, "b": 2}', form.format('{"a":1,"b":2}'))
    assert not passes('{"a": 1, "b": 2}', form.format('{"a":1,"b":3}'))


def test_the_digits_of_a_version_matter():
    prompt = "Which version of Python added pattern matching?"
    assert match("3.10", "Python 3.10", prompt).passed
    assert not match("3.10", "Python 3.1", prompt).passed
    assert not match(3.1, "3.10", prompt).passed


@settings(max_examples=100, derandomize=True)
@given(
    st.integers(-(10**9), 10**9) | st.floats(-1e18, 1e18),
    st.sampled_from(["{}", "It is {} km.", '{{"answer": "{}"}}', "\\boxed{{{}}}", "3 + 4\nA: {}"]),
)
def test_a_number_and_its_text_get_the_same_verdict(number, form):
    assert passes(number, form.format(number))
    assert not passes(2 * abs(number) + 1, form.format(number))


@pytest.mark.slow
def test_an_endless_sum_fails_and_frees_its_thread():
    replies = ["\\boxed{9^{9^{9^9}}}", "\\boxed{\\sqrt{8}}"]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda reply: passes("2\\sqrt{2}", reply), replies)) == [False, True]


def test_a_reply_is_never_run_as_code(tmp_path):
    assert not passes("2\\sqrt{2}", f"\\boxed{{2^open('{tmp_path}/made', 'w')}}")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_plain_answers_start_no_process_and_load_no_algebra():
    code = (
        "import sys, psutil; from tests.pipelines.checks.judging import judge\n"
        "for answer in ('Quito', 7, '3/4'): judge({'type': 'match', 'answer': answer}, '8 cats')\n"
        "print('sympy' in sys.modules, psutil.Process().children())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False []\n"


@pytest.mark.parametrize(
    "reply",
    [
        "(C) tin",
        "C. Tin",
        "**C: tin**",
        "C - tin",
        "Option C",
        "Answer: Tin (C)",
        "C) Vitamin A",
        "C) tin\n\nOption A is a gas.",
        "Answer: **(C)** tin, because A is a gas.",
        "A) is a gas.\nB) is a liquid.\nThe best choice is C) tin.",
        "Only one is a metal.\n\nC) tin",
        "Option C is correct.",
        "I would choose (C).",
    ],
)
def test_a_choice_may_come_with_its_text(reply):
    assert passes("C", reply)
    assert passes("(C)", reply)
    assert not passes("A", reply)


@pytest.mark.parametrize(
    "reply",
    [
        "(C) tin or (D) lead",
        "Answer: C) tin, D) lead",
        "Answer: (C) and D",
        "C) tin\nD) lead",
        "B) neon\nC) tin",
        "(C) tin is wrong.",
        "(C) tin\nWait, it is lead.",
        "Not (C)",
        "The incorrect option is (C).",
        "C is a language.",
        "Answer: D) Vitamin C",
    ],
)
def test_a_choice_that_is_listed_or_ruled_out_fails(reply):
    assert not passes("C", reply)


def test_a_reference_may_give_a_choice_with_its_text():
    assert passes("(C) tin", "Answer: C")
    assert not passes("(C) tin", "Answer: D")


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("It isn't **New York**.", False),
        ("It is not located in New York.", False),
        ("Neither Boston nor New York.", False),
        ("New York is not the capital.", False),
        ("Some say New York, but it is no longer New York.", False),
        ("It is Albany rather than New York.", False),
        ("It is New York, not Boston.", True),
        ("It is not Boston but New York.", True),
        ("Not only New York has one.", True),
        ("It is none other than New York.", True),
    ],
)
def test_contains_does_not_count_an_answer_that_is_denied(reply, found):
    assert match("New York", reply, mode="contains").passed is found


def test_f1_does_not_count_an_answer_that_is_denied():
    assert not match("New York City", "not New York City", mode="f1").passed


@pytest.mark.parametrize("mode", ["normalized", "exact", "contains", "f1"])
def test_any_answer_of_a_list_is_right(mode):
    answers = ["Mumbai", "Bombay", 400]
    assert all(match(answers, str(answer), mode=mode).passed for answer in answers)
    verdict = match(answers, "Pune", mode=mode)
    assert not verdict.passed
    assert "Mumbai" not in verdict.feedback


def test_expected_may_be_a_list_and_text_that_looks_like_one_is_one_answer():
    def stored(expected):
        _, task = Checker(Options(), None).stored({"prompt": "Do it.", "expected": expected}, 1)
        return json.loads(task)["check"]

    assert references(stored(["Mumbai", 400])) == ["Mumbai", "400"]
    assert judge(stored('["a", "b"]'), '["a", "b"]').passed
    assert not judge(stored('["a", "b"]'), "a").passed


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": []}, "is empty"),
        ({"answer": ["a", " "]}, "is empty"),
        ({"answer": ["a", None]}, "give text or a number"),
        ({"answer": [1, "a"], "mode": "number"}, '"a" is not a number'),
    ],
)
def test_a_list_with_a_bad_answer_is_refused(fields, message):
    assert message in refusal({"type": "match", **fields})
