"""Splits tasks into sentences, to find the part of a long task that sets it apart.

An embedder reads only the first 128 tokens or so. Tasks that share a long preamble would all
look alike to it, so the sentences that many tasks have in common are left out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from reflexq.memory.lesson import digest
from reflexq.pipelines.questions.chat import asked_in, is_transcript, turns_of
from reflexq.pipelines.text import estimated_tokens, shorten

_SHORT_TOKENS = 64
_EMBEDDED_TOKENS = 110
_SENTENCE = re.compile(r".*?(?:[.!?]\s+|[。！？]\s*|\n\s*(?=\n)|\n|\Z)")
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[^\w\s.,:;!?。，：；！？]")
_FEW_TASKS = 20


def is_long(task: str) -> bool:
    return estimated_tokens(task) > _SHORT_TOKENS


def split(task: str) -> list[str]:
    """Joined, they give the task back."""
    return [sentence for sentence in _SENTENCE.findall(task) if sentence]


def hash_of(sentence: str) -> str:
    return digest(sentence.strip())


def contains_sentences(text: str, other: str) -> bool:
    """Whether every sentence of the other is in this text, whatever its case and punctuation."""
    # A recall asks this a hundred times, and one missing word nearly always settles it.
    folded, words = text.casefold(), other.casefold().split()
    for word in words:
        if word not in folded and word.isascii() and word.isalpha():
            return False
    if not words:
        return True
    whole = _normalised(text)
    return all(part in whole for part in map(_normalised, split(other)) if part.strip())


def goes_on_from(text: str, task: str) -> bool:
    """Whether the text is a chat that holds the task's last turn, and then the reply to it.

    Earlier turns are not compared, since a file of long chats may keep only the latest few.
    """
    if not is_transcript(text):
        return False
    turns = ((" ¶ " if role == "Assistant" else " ") + words for role, words in turns_of(text))
    return _normalised(f"{turns_of(task)[-1][1]} ¶") in _normalised("".join(turns))


def dropped_from(task: str, kept: str) -> str:
    """The sentences of a task that were stripped from it."""
    parts = () if task == kept else split(task)
    return "\n".join(part for part in parts if part.strip() not in kept)


def _normalised(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def count_common(tasks: Iterable[str]) -> Counter[str]:
    """How many of the long tasks hold each sentence, by its hash."""
    long = [task for task in set(tasks) if is_long(task)]
    counts = Counter(h for task in long for h in {hash_of(s) for s in split(task) if s.strip()})
    # Among a few tasks, a sentence seen once may yet turn up in the next few.
    fewest = 1 if len(long) <= _FEW_TASKS else 2
    return Counter({h: count for h, count in counts.items() if count >= fewest})


def without_common(parts: Sequence[str], counts: Sequence[int]) -> str:
    """Drops the commonest sentences first, and only until what is left is short.

    So a preamble goes, but a sentence that is shared by one kind of task tends to stay.
    """
    needed = _needed_of_a_chat(parts, counts)
    kept = [(part, 0 if at in needed else counts[at]) for at, part in enumerate(parts)]
    while is_long(text := "".join(part for part, _ in kept).strip()):
        most = max(count for _, count in kept)
        rest = [(part, count) for part, count in kept if count < 0.8 * most]
        if most < 2 or not any(part.strip() for part, _ in rest):
            break
        kept = rest
    return text


def _needed_of_a_chat(parts: Sequence[str], counts: Sequence[int]) -> set[int]:
    """The places of the sentences that mark it as a chat, of its history, and of a short question.

    Only an opening that many chats share is a preamble. A few that share turns are usually one
    conversation, in a file with a row for each reply.
    """
    asked = [at for at, part in enumerate(parts) if part.startswith("User: ")]
    if not (asked and is_transcript("".join(parts))):
        return set()
    is_short = not is_long("".join(parts[asked[-1] :]))
    own = (at for at in range(asked[-1]) if parts[at].strip() and counts[at] < _FEW_TASKS)
    return {0, *range(next(own, asked[-1]), len(parts) if is_short else asked[-1] + 1)}


def embeddable(text: str) -> str:
    """The text cut in the middle, to what an embedder reads: a question is often at the end."""
    text = asked_in(text)
    tokens = estimated_tokens(text)
    return shorten(text, len(text) * _EMBEDDED_TOKENS // max(tokens, _EMBEDDED_TOKENS))
