"""Runs in the sandbox: the setup, the answer's code and the tests, with a report after each.

Even finding the code in the reply happens here, where an absurd reply meets the limits.
"""

import ast
import builtins
import mmap
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from types import FrameType, ModuleType

from reflexq.pipelines.checks.python.answer import extract_code
from reflexq.pipelines.checks.python.asserts import RECORDER, Recorder
from reflexq.pipelines.checks.python.demo import with_demos_guarded
from reflexq.pipelines.checks.python.feedback import ANSWER, SETUP, Explainer
from reflexq.pipelines.checks.python.source import Function, defined_names
from reflexq.pipelines.checks.python.uncalled_tests import collected_classes, collected_functions

_EXIT_WITH_RESULT = re.compile(r"(?:exit|SystemExit)\([\w.]+\(.*\)\)\s*\Z")
_SPARE_BYTES = 4 << 20
# Python specialises a function's bytecode once it has run a few times.
_WARM_UP_RUNS = 10


def run(
    report: Callable[..., None],
    reply: str,
    prompt: str,
    setup: str,
    tests: list[str],
    memory_mb: int,
) -> None:
    warnings.simplefilter("ignore")
    program = _Program(Explainer(memory_mb))
    signal.signal(signal.SIGPROF, partial(_out_of_time, report, program.explainer))

    report(setup=(fault := program.attempt(partial(program.execute, SETUP, setup))))
    if fault:
        return
    report(code=(code := extract_code(reply, prompt, setup, "\n".join(tests))))
    if code is None:
        return
    report(answer=(fault := program.attempt(partial(program.run_answer, code, tests))))
    if fault:
        return
    for step in program.test_steps(tests):
        report(test=program.attempt(step))


def warm_up() -> None:
    """Compile the patterns and warm the code that every check would otherwise pay for."""
    prompt = 'def twice(n):\n    """Double it."""\n'
    replies = (f"Here it is.\n```python\n{prompt}    return 2 * n\n```", "    return 2 / 0")
    tests = ["assert twice(1) == 2", "assert twice(len([1])) == [3]"]
    for reply in replies * _WARM_UP_RUNS:
        run(lambda **_: None, reply, prompt, "", tests, 0)


def _out_of_time(
    report: Callable[..., None], explainer: Explainer, number: int, frame: FrameType | None
) -> None:
    """Say where the code is, then die of the signal: an exception could be caught."""
    try:
        report(position=explainer.position(frame))
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


class _Program:
    """The one module that the setup, the answer and the tests share."""

    def __init__(self, explainer: Explainer) -> None:
        self.explainer = explainer
        module = ModuleType("answer")
        sys.modules["answer"] = sys.modules["__main__"] = module
        self._names = vars(module)
        self._names["__file__"] = "answer.py"
        # Freed on failure, so that there is memory left to explain a MemoryError.
        self._spare = mmap.mmap(-1, _SPARE_BYTES, mmap.MAP_PRIVATE)

    def attempt(self, step: Callable[[], None]) -> str | None:
        """What went wrong, if anything did."""
        try:
            step()
        except BaseException as error:
            self._spare.close()
            return self.explainer.error(error)
        return None

    def run_answer(self, code: str, tests: list[str]) -> None:
        if as_script := not tests:
            self._names["__name__"] = "__main__"
        tree = with_demos_guarded(code, self.explainer.sources[SETUP], "\n".join(tests))
        try:
            self.execute(ANSWER, code, tree)
        except SystemExit as leaving:
            if not (as_script and _is_normal_end(leaving, code)):
                raise

    def test_steps(self, tests: list[str]) -> list[Callable[[], None]]:
        trees = [ast.parse(test) for test in tests]
        together = ast.Module([node for tree in trees for node in tree.body], [])
        recorder = Recorder(self._helpers(together))
        self._names |= {"__name__": "__main__", RECORDER: recorder}
        uncalled = collected_functions(together)
        return [
            partial(self._run_test, f"<test {number}>", test, tree, recorder, uncalled)
            for number, (test, tree) in enumerate(zip(tests, trees, strict=True), start=1)
        ]

    def _helpers(self, tests: ast.Module) -> set[str]:
        sources = self.explainer.sources
        around = defined_names(sources[SETUP]).union(vars(builtins))
        return (around - defined_names(sources[ANSWER])).union(_names_bound(tests.body))

    def _run_test(
        self, file: str, test: str, tree: ast.Module, recorder: Recorder, uncalled: set[str]
    ) -> None:
        classes = collected_classes(tree)
        if classes:
            _disarm_unittest_main()
        self.execute(file, test, ast.fix_missing_locations(recorder.visit(tree)))
        for node in tree.body:
            if isinstance(node, Function) and node.name in uncalled:
                self._names[node.name]()
        for name in classes:
            _run_class(self._names[name])

    def execute(self, file: str, source: str, tree: ast.Module | None = None) -> None:
        self.explainer.sources[file] = source
        exec(compile(tree or source, file, "exec", dont_inherit=True), self._names)


def _names_bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names of the functions and imports at any depth. Expressions can hold neither."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from defined_names(ast.unparse(node))
        elif isinstance(node, Function):
            yield node.name
        if not isinstance(node, ast.expr):
            yield from _names_bound(ast.iter_child_nodes(node))


def _is_normal_end(leaving: SystemExit, code: str) -> bool:
    """Whether the exit came from a last line such as `sys.exit(main())`, after `main` ended."""
    frames = walk_tb(leaving.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == ANSWER]
    on_last_line = lines == [code.count("\n") + 1]
    return not leaving.code and on_last_line and bool(_EXIT_WITH_RESULT.search(code))


def _disarm_unittest_main() -> None:
    """`unittest.main` would print failures and exit. `_run_class` raises them instead."""
    import unittest

    vars(unittest)["main"] = lambda *_, **__: None


def _run_class(tests: type) -> None:
    import unittest

    names = [name for name in dir(tests) if name.startswith("test")]
    if not issubclass(tests, unittest.TestCase):
        for name in names:
            getattr(tests(), name)()
        return
    tests.setUpClass()
    for name in names:
        with suppress(unittest.SkipTest):
            tests(name).debug()
