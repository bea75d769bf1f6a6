"""Finds tests that are defined but never called, which would let every answer pass."""

import ast

from reflexq.pipelines.checks.python_source import Function


def uncalled_functions(tests: ast.Module) -> list[Function]:
    """The top-level functions that test something and that nothing refers to."""
    used = {node.id for node in ast.walk(tests) if isinstance(node, ast.Name)}
    return [
        function
        for function in tests.body
        if isinstance(function, Function)
        and function.name not in used
        and (function.name.startswith("test") or _asserts(function))
    ]


def is_plain_test(function: Function) -> bool:
    """Whether it is in pytest's style, and needs nothing of pytest to run."""
    return (
        isinstance(function, ast.FunctionDef)
        and function.name.startswith("test")
        and not ast.unparse(function.args)
    )


def collected_classes(tests: ast.Module) -> list[str]:
    """The classes that unittest or pytest would collect."""
    return [
        node.name
        for node in tests.body
        if isinstance(node, ast.ClassDef)
        and any(isinstance(item, Function) and item.name.startswith("test") for item in node.body)
        and (node.name.startswith("Test") or any("Test" in ast.unparse(b) for b in node.bases))
    ]


def _asserts(function: Function) -> bool:
    return any(isinstance(node, ast.Assert) for node in ast.walk(function))
