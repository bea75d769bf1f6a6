"""Strategies: what the actor, the evaluator and the reflector do within the one loop."""

from reflexq.pipelines.components.registry import Registry
from reflexq.pipelines.options import Options
from reflexq.pipelines.strategies.base import Strategy

__all__ = ["STRATEGIES", "Strategy", "strategy_of"]

STRATEGIES: Registry[type[Strategy]] = Registry(
    "strategy",
    {
        "auto": "reflexq.pipelines.strategies.variants:Auto",
        "feedback": "reflexq.pipelines.strategies.variants:Feedback",
        "critic": "reflexq.pipelines.strategies.variants:Critic",
        "given": "reflexq.pipelines.strategies.variants:Given",
        "reflexion": "reflexq.pipelines.strategies.base:Strategy",
        "resample": "reflexq.pipelines.strategies.variants:Resample",
        "self-refine": "reflexq.pipelines.strategies.variants:SelfRefine",
    },
)


def strategy_of(options: Options) -> Strategy:
    return STRATEGIES.require(options.strategy)()
