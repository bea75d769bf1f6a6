"""Keeps a demonstration that follows the answer's code from failing it."""

import ast

from reflexq.pipelines.checks.python.source import Function, defined_names, needed_names, parse

_DEFINITION = Function | ast.ClassDef
_NO_DEMO = _DEFINITION | ast.Import | ast.ImportFrom | ast.Raise


def with_demos_guarded(code: str, setup: str, tests: str) -> ast.Module | None:
    """The code, with errors ignored in the statements that only try out what the tests test.

    Those still run, since a needed call such as `fill_table()` looks the same. Returns None if the
    code has no such statements.
    """
    if not (tree := parse(code)):
        return None
    wanted = needed_names(tests)
    definitions = {node.name: node for node in tree.body if isinstance(node, _DEFINITION)}
    first = min((definitions[name].lineno for name in wanted & set(definitions)), default=None)
    if not first or all(node.lineno < first or isinstance(node, _NO_DEMO) for node in tree.body):
        return None
    relied_on = _relied_on(tree, wanted)
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    imported = defined_names("\n".join(map(ast.unparse, imports)))
    state = (relied_on & defined_names(code)) - imported - set(definitions) | defined_names(setup)
    for position, node in enumerate(tree.body):
        if node.lineno > first and _is_demo(node, state, relied_on):
            ignore = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
            tree.body[position] = ast.copy_location(ast.Try([node], [ignore], [], []), node)
    return ast.fix_missing_locations(tree)


def _relied_on(tree: ast.Module, tested: set[str]) -> set[str]:
    """The tested names, and those that they need in turn."""
    texts = [ast.unparse(node) for node in tree.body]
    links = [(defined_names(text), needed_names(text)) for text in texts]
    names = set(tested)
    while more := {name for given, needs in links if given & names for name in needs} - names:
        names |= more
    return names


def _is_demo(node: ast.stmt, state: set[str], relied_on: set[str]) -> bool:
    if isinstance(node, _NO_DEMO):
        return False
    text = ast.unparse(node)
    return not (defined_names(text) & relied_on or needed_names(text) & state)
