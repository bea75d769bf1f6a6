"""dspy's KNNFewShot on Banking77, with reflexq's embedder and about as many examples."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError
from sklearn.preprocessing import normalize

from reflexq.local_model.prepare import prepare
from reflexq.memory.index.embedder import Embedder
from reflexq.stack.processes import local_source
from reflexq.workers.settings.environment import load_settings

EXAMPLES = 7


def answers(data: Any, embedder: Embedder, given: Namespace, record: Path) -> list[bool]:
    """Whether each row that has been answered is right. `record` keeps the answers."""
    lines = record.read_text().splitlines() if record.exists() else []
    known = dict(map(json.loads, lines))
    if not given.report and (left := [r["text"] for r in data.scored if r["text"] not in known]):
        with _endpoint(given) as url, record.open("a") as file, ThreadPoolExecutor(8) as pool:
            limits = {"max_tokens": 48, "timeout": 3600, "cache": False}
            model = dspy.LM(f"openai/{given.model}", "chat", api_base=url, api_key="none", **limits)
            dspy.configure(lm=model)
            program = _program(data, embedder)
            for text, label in zip(left, pool.map(program, left), strict=True):
                known[text] = label
                print(json.dumps([text, label]), file=file, flush=True)
    return [known[row["text"]] == row["category"] for row in data.scored if row["text"] in known]


def _program(data: Any, embedder: Embedder) -> Any:
    examples = [
        dspy.Example(message=row["text"], intent=row["category"]).with_inputs("message")
        for row in data.taught
    ]
    vectorizer = dspy.Embedder(lambda texts: normalize(embedder.embed(texts)), caching=False)
    # The examples have their labels, so none is bootstrapped, which would only add calls.
    optimizer = dspy.KNNFewShot(EXAMPLES, examples, vectorizer, max_bootstrapped_demos=0)
    program = optimizer.compile(dspy.Predict(dspy.Signature("message -> intent", data.system)))

    def answer(text: str) -> str | None:
        try:
            return program(message=text).intent.strip()
        except AdapterParseError:
            return None

    return answer


@contextmanager
def _endpoint(given: Namespace) -> Iterator[str]:
    if given.base_url:
        yield given.base_url
        return
    folder = prepare(local_source(given.model), load_settings().models)
    command = [sys.executable, "-m", "reflexq.local_model", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()
