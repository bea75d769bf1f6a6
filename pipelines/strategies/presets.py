"""Options that a batch gets from its preset and its strategy, unless it gives them itself."""

from typing import Any

from reflexq.pipelines.checks import parse_checks
from reflexq.pipelines.common.validation import validate
from reflexq.pipelines.options import Options
from reflexq.pipelines.strategies import STRATEGIES

PRESETS: dict[str, dict[str, Any]] = {
    # Shinn et al. 2023, section 4.3: at most six tests, and a memory of one reflection.
    "reflexion-paper": {
        "strategy": "reflexion",
        "memory": "own",
        "max_reflections": 1,
        "check": {"type": "self_test", "count": 6},
    }
}


def with_defaults(given: Options) -> Options:
    """Raises `InputError` for an unknown strategy."""
    offered = {**STRATEGIES.find(given.strategy).defaults, **PRESETS.get(given.preset or "", {})}
    wanted = {name: value for name, value in offered.items() if name not in given.model_fields_set}
    if "check" in wanted:
        wanted["check"] = parse_checks(wanted["check"])
    checked = validate(Options, wanted, noun="option")
    return given.model_copy(update={name: getattr(checked, name) for name in wanted})
