"""Turns a reply into the program that it means."""

import ast
import re
from textwrap import dedent

from reflexq.pipelines.checks.answers.block_roles import BlockRole
from reflexq.pipelines.checks.answers.fences import Fence, likeliest_first
from reflexq.pipelines.checks.answers.tags import tagged
from reflexq.pipelines.checks.python.blocks import blocks, inline_code
from reflexq.pipelines.checks.python.prompt import PromptCode, Signature
from reflexq.pipelines.checks.python.source import (
    compiled,
    defined_names,
    is_stub,
    needed_names,
    parse,
)

_FUTURE = re.compile(r"^from __future__ import .*\n?", re.MULTILINE)
_DEFINED = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_IMPORTS, _ASSIGNS, _DEFINES = 1, 2, 3


def extract_code(reply: str, prompt: str = "", setup: str = "", tests: str = "") -> str | None:
    """The reply's code, with what it needs from the prompt. None if the reply has no code."""
    given, tested = defined_names(setup), needed_names(tests)
    inside = None if parse(reply) else tagged(reply)
    found = _blocks_of(inside or "", given) or _blocks_of(reply, given)
    if not found:
        return None
    context = PromptCode(prompt, given)
    signature = context.signature(tested)
    # The last definition wins, so those that the reply only quotes go first.
    ordered = sorted(found, key=lambda block: block.role is not BlockRole.QUOTED)
    texts = [dedent(block.text) for block in ordered]
    if signature and (body := _body(found, signature)):
        code = _joined([*_blocks_defining(texts, needed_names(body)), body])
    elif defining := _blocks_defining(texts, tested - given):
        code = _joined(defining)
    else:
        code = _joined(_script(found))
    return _with_prompt_code(code, context, tested)


def _blocks_of(reply: str, given: set[str]) -> list[Fence]:
    found = [block._replace(text=_trimmed(block.text)) for block in blocks(reply)]
    # A sentence that starts with a call looks like one line of broken code.
    if not any("\n" in block.text or parse(dedent(block.text)) for block in found) and (
        code := inline_code(reply, given)
    ):
        return [Fence("", code)]
    return found


def _trimmed(text: str) -> str:
    first_line = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
    return text[first_line:].rstrip()


def _body(found: list[Fence], signature: Signature) -> str | None:
    """The prompt's function, if the reply gives only its body."""
    if any(_definition_rank(dedent(block.text), signature.name) >= _ASSIGNS for block in found):
        return None
    bodies = filter(signature.is_completed_by, likeliest_first(found))
    return next(map(signature.completed, bodies), None)


def _definition_rank(text: str, name: str) -> int:
    """How surely the block is the one that defines `name`: a usage example may import it."""
    tree = parse(text)
    if tree and any(is_stub(node) and getattr(node, "name", "") == name for node in tree.body):
        return _IMPORTS
    # By pattern, so that a definition with a syntax error is reported and not passed over.
    if name in _DEFINED.findall(text):
        return _DEFINES
    if name not in defined_names(text) or not compiled(text):
        return 0
    return _IMPORTS if re.search(rf"\bimport\b.*\b{name}\b", text) else _ASSIGNS


def _blocks_defining(texts: list[str], names: set[str]) -> list[str]:
    """The last block to give each name, and the blocks that those need, in order."""
    chosen: set[int] = set()
    unresolved, seen = sorted(names), set(names)
    for name in unresolved:
        ranks = [(_definition_rank(text, name), n) for n, text in enumerate(texts) if name in text]
        rank, position = max(ranks, default=(0, 0))
        if rank:
            chosen.add(position)
            more = needed_names(texts[position]) - seen
            unresolved += sorted(more)
            seen |= more
    return [texts[position] for position in sorted(chosen)]


def _script(found: list[Fence]) -> list[str]:
    """The likeliest block, with those that it builds on and those that build on it."""
    texts = [dedent(block.text) for block in found]
    ranked = [dedent(text) for text in likeliest_first(found)]
    main = next((text for text in ranked if not _only_imports(text)), ranked[0])
    position = texts.index(main)
    script = [*_blocks_defining(texts[:position], needed_names(main)), main]
    for text in texts[position + 1 :]:
        if compiled(text) and needed_names(text) & defined_names("\n".join(script)):
            script.append(text)
    return script


def _only_imports(text: str) -> bool:
    tree = parse(text)
    return tree is not None and all(
        isinstance(node, ast.Import | ast.ImportFrom) for node in tree.body
    )


def _with_prompt_code(code: str, context: PromptCode, tested: set[str]) -> str:
    defined, needed = defined_names(code), needed_names(code)
    # Otherwise any answer to "rewrite this function" would pass on the prompt's own version.
    if defined & tested:
        needed |= tested
    return _joined([*context.supplying(needed, defined), code])


def _joined(parts: list[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    code = "\n\n".join(parts)
    return "".join(_FUTURE.findall(code)) + _FUTURE.sub("", code)
