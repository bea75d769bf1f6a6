"""Filters what a reflector wrote, so that only rules of use to other tasks are shared."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reflexq.memory.sentences import split
from reflexq.memory.wording import HAN, content_words, is_specific, word_set

_CHATTER = re.compile(
    r"^(?:sure|certainly|of course|okay|sorry|i apologi[sz]e|i(?:'m| am) sorry|as an ai|好的)\b"
    r"|^(?:抱歉|对不起|当然)|(?<=\S)[:：]$",
    re.IGNORECASE,
)
# Such a remark tends to hold its task's own values, which a small model then copies elsewhere.
_ABOUT_ONE_ANSWER = re.compile(
    r"^(?:the|this|my) (?:query|code|solution) "
    r"(?:is (?:\w+ing|(?:in)?correct|wrong)|returns|(?:should|needs to) be (?:modified|changed))\b"
    r"(?!.*\b(?:always|never|unless|must)\b)",
    re.IGNORECASE,
)
_GIVES_ANSWER = re.compile(
    r"\b(?:(?:correct|right|final|expected) (?:answer|result|output)|^the answer) (?:here )?"
    r"(?:is|was)[: ]+(?:[\"'`]|\S+$|[$\d-]\S*(?: \S+)?(?:$|,| because))"
    r"|(?:正确|^)答案[是为]",
    re.IGNORECASE,
)
_ILLUSTRATION = re.compile(
    r"(?:(?:, | \()(?:like|such as|as in|e\.g\.|for example)\W|(?P<chinese>[，（](?:例如|比如)))"
    r"[^\"'“]*[\"'“](?P<value>[^\"'”]+)[\"'”][\])}）]*"
    r"(?:,? (?:instead of|rather than|not) [^,;]+)?[.。]?$"
)
# A placeholder for where a lesson quotes one of its task's answers, right or wrong.
_VALUE = "\ufffc"
_ANSWER = (
    r"(?:answer|reply|response|output|result|label|category|class|intent|classification|"
    r"prediction|option|choice|value|number)"
)
_VERDICT = r"(?:not )?(?:the |a |an )?(?:(?:in)?correct|(?:in)?valid|wrong|right|accepted)\b"
_JUDGES = re.compile(
    rf"{_VALUE} (?:(?:is|was) {_VERDICT}|does not|did not|doesn't|didn't)"
    rf"|^(?:the|this|my|your) (?:\w+ )?{_ANSWER} [\"'“`][^\"'”`]+[\"'”`] (?:is|was)\b"
    rf"|^(?:the|this|my|your) (?:\w+ )?{_ANSWER}"
    r"(?: (?:for|of|to) th\w+ \w+| here| provided| given)?"
    rf" (?:is|was|should be|should have been):? {_VALUE}"
    rf"|^(?:i|you|it|this(?: \w+)?|the (?:model|assistant)) (?:\w+ ){{1,5}}{_VALUE}"
    r"|^(?:the|my|your) (?:feedback|(?:previous|last|first) (?:attempt|answer|response|reply))\b"
    r"(?!.*\bbecause\b(?!.*\b(?:incorrect|wrong)\W*$))"
    rf"|{_VALUE} ?(?:是错|是不|不正确|不对|错误)",
    re.IGNORECASE,
)
_ENDS_IN_A_VALUE = re.compile(rf"\b(?:is|was|are|were|equals) {_VALUE}(?: \w+)?\.?$")
# As a reference, each of these turns up in good rules by chance.
_COMMON = re.compile(r"[ -~]{1,2}|yes|true|false|none", re.IGNORECASE)
_STATES_A_RULE = re.compile(
    r"\b(?:always|never|when(?:ever)?|if|unless|must|every|each)\b|总是|每|如果|必须", re.IGNORECASE
)
_REPORTS = re.compile(
    rf"^(?:the|this|my|your) (?:{_ANSWER}|query|code|test|json)\b(?! (?:must|should|has to|needs))"
    r"|\b(?:was|were|got|gave|returned|failed|raised|did|assert\w*|traceback)\b|失败|返回了",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SUM = re.compile(r"\d%? ?[-+*/x×÷] ?\$?[\d.,]+%? ?= ?\$?\d")
_OF_ANY_ANSWER = word_set(
    "reply output result label labelled labeled category class intent classification classified "
    "classify option choice value number expected actual valid invalid match matches matched "
    "instead but rather than would did were here case message customer user ask asks says said "
    "write wrote written say choose chose one like such similar "
    "require different another other approach test they their them he she his her me "
    "so select selected classifying query model predicted feedback previous attempt something "
    "please two three four five six seven eight nine ten get gets"
)


class Origin(NamedTuple):
    """What the lesson was drawn from."""

    prompt: str = ""
    system: str = ""
    answers: Sequence[str] = ()
    feedback: str = ""
    references: Sequence[str] = ()


def shareable_rule(lesson: str, origin: Origin) -> str | None:
    """The lesson without its remarks on one answer. None if what is left is not worth sharing."""
    parts = split(generalised(lesson, origin.prompt))
    rule = "".join(part for part in parts if not _is_remark(part.strip(), origin)).strip()
    words = content_words(rule)
    rambles = _CHATTER.search(lesson) or (len(words) >= 12 and len(set(words)) < len(words) * 0.4)
    is_junk = rambles or _leaks_reference(rule, origin) or _restates(rule, origin)
    return None if is_junk else rule


def generalised(lesson: str, task: str) -> str:
    """Without a closing illustration in its own task's words, which a small model would copy."""
    if illustration := _ILLUSTRATION.search(lesson):
        words = re.findall(rf"[{HAN}]{{2}}|[^\W\d_]{{3,}}", illustration["value"].casefold())
        if any(word in task.casefold() for word in words):
            return lesson[: illustration.start()] + ("。" if illustration["chinese"] else ".")
    return lesson


def mentions_any(text: str, values: Iterable[str]) -> bool:
    return _VALUE in _masked(text, values)


def _is_remark(sentence: str, origin: Origin) -> bool:
    values = [*origin.answers, *origin.references]
    masked = _masked(sentence, values)
    is_rule = _STATES_A_RULE.search(masked) and _adds_words(masked, [origin.feedback], origin, 2)
    judges = _JUDGES.search(masked) or _ENDS_IN_A_VALUE.search(
        _masked(sentence, _not_offered(values, origin))
    )
    # The task worked out in its own numbers, which gives its answer away.
    own_numbers = set(_NUMBER.findall(sentence)) & set(_NUMBER.findall(origin.prompt))
    return bool(
        (judges and not is_rule)
        or (len(own_numbers) > 1 and _SUM.search(sentence))
        or _ABOUT_ONE_ANSWER.search(sentence)
        or _GIVES_ANSWER.search(sentence)
    )


def _leaks_reference(rule: str, origin: Origin) -> bool:
    secrets = _not_offered(origin.references, origin)
    return mentions_any(rule, (one for one in secrets if not _COMMON.fullmatch(one)))


def _not_offered(values: Iterable[str], origin: Origin) -> list[str]:
    """A label that the task itself lists is no secret, and a rule may say when it applies."""
    asked = f"{origin.system}\n{origin.prompt}"
    return [value for value in values if not mentions_any(asked, [value])]


def _restates(rule: str, origin: Origin) -> bool:
    """Feedback that states a rule is worth passing on. A report of what went wrong is not."""
    masked = _masked(rule, [*origin.answers, *origin.references])
    is_report = _REPORTS.search(rule) or _VALUE in masked
    return not _adds_words(masked, [origin.feedback] if is_report else [], origin)


def _adds_words(text: str, than: Iterable[str], origin: Origin, words: int = 1) -> bool:
    """Whether it has this many content words that neither those texts nor the task have."""
    known = (origin.prompt, origin.system, *than)
    old = {word for one in known for word in _plain_words(one)} | _OF_ANY_ANSWER
    return is_specific(" ".join(word for word in _plain_words(text) if word not in old), words)


def _plain_words(text: str) -> list[str]:
    return content_words(re.sub(rf"[\"“”`{_VALUE}]|(?<!\w)'|'(?!\w)", " ", text))


def _masked(text: str, values: Iterable[str]) -> str:
    """With `_VALUE` in place of each whole mention of a value, however it is quoted or spaced."""
    for value in sorted({value.strip().rstrip(".;。") for value in values}, key=len, reverse=True):
        if 0 < len(value) <= len(text) and _may_mention(text, value):
            text = _mention_of(value).sub(_VALUE, text)
    return text


def _may_mention(text: str, value: str) -> bool:
    """The pattern takes milliseconds to compile, and nearly every task has a value of its own."""
    if not (text.isascii() and value.isascii()):
        return True
    written = text.lower().replace(",", "")
    return all(word in written for word in re.split(r"[\s_]+", value.lower().replace(",", "")))


def _mention_of(value: str) -> re.Pattern[str]:
    words = r"[\s_]+".join(map(re.escape, re.split(r"[\s_]+", value)))
    spelt = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",?", words) if value.isdecimal() else words
    edge = rf"[^\W{HAN}]"
    return re.compile(
        rf"[\"'“`*$]*(?<!{edge})(?<!\d[.,]){spelt}(?!{edge}|[.,]\d)[\"'”`*]*",
        # The option "A" is not the word "a".
        re.IGNORECASE if len(value) > 1 else re.NOFLAG,
    )
