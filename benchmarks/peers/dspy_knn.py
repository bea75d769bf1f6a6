"""dspy's KNNFewShot on Banking77 and SNIPS, with reflexq's embedder and about as many examples."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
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

# Or dspy would download a list of prices.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

Program = Callable[[str], Any]
"""Gives the answer to a text, or None if dspy could not parse the model's reply."""


def answers(
    texts: list[str], build: Callable[[], Program], max_tokens: int, given: Namespace, record: Path
) -> dict[str, Any]:
    """The answers so far, by their texts. `record` keeps them."""
    lines = record.read_text().splitlines() if record.exists() else []
    known = dict(map(json.loads, lines))
    if not given.report and (left := [text for text in texts if text not in known]):
        record.parent.mkdir(parents=True, exist_ok=True)
        with _endpoint(given) as url, record.open("a") as file, ThreadPoolExecutor(8) as pool:
            limits = {"max_tokens": max_tokens, "timeout": 3600, "cache": False}
            model = dspy.LM(f"openai/{given.model}", "chat", api_base=url, api_key="none", **limits)
            dspy.configure(lm=model)
            for text, answer in zip(left, pool.map(build(), left), strict=True):
                known[text] = answer
                print(json.dumps([text, answer]), file=file, flush=True)
    return known


class WithoutReminder(dspy.XMLAdapter):
    """By default the format follows the task too, and a small model copies its placeholder."""

    def user_message_output_requirements(self, signature: Any) -> str:
        return ""


def labeller(data: Any, embedder: Embedder) -> Program:
    dspy.configure(adapter=WithoutReminder())
    pairs = [(row["text"], row["category"]) for row in data.taught]
    return _few_shot(dspy.Signature("message -> intent", data.system), pairs, EXAMPLES, embedder)


def extractor(data: Any, embedder: Embedder, given: Namespace) -> Program:
    """Each intent has a program of its own, whose output is JSON as text.

    With a `dict` as the output, a small model copies the placeholder of dspy's format.
    """
    programs = {
        system: _few_shot(
            dspy.Signature("request -> slots", system),
            [(r["text"], json.dumps(r["slots"])) for r in data.taught if r["system"] == system],
            given.peer_examples,
            embedder,
        )
        for system in {row["system"] for row in data.scored}
    }
    systems = {row["text"]: row["system"] for row in data.scored}
    return lambda text: programs[systems[text]](text)


def _few_shot(signature: Any, pairs: list[tuple[str, Any]], k: int, embedder: Embedder) -> Program:
    asked, wanted = signature.fields
    examples = [dspy.Example({asked: one, wanted: its}).with_inputs(asked) for one, its in pairs]
    vectorizer = dspy.Embedder(lambda texts: normalize(embedder.embed(texts)), caching=False)
    # The examples have their answers, so none is bootstrapped, which would only add calls.
    optimizer = dspy.KNNFewShot(k, examples, vectorizer, max_bootstrapped_demos=0)
    program = optimizer.compile(dspy.Predict(signature))

    def answer(text: str) -> Any:
        try:
            return program(**{asked: text})[wanted]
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
