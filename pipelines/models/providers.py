"""What sets each kind of OpenAI-compatible endpoint apart."""

from typing import Literal, NamedTuple

Kind = Literal["openai", "azure", "anthropic", "vllm", "ollama", "llamacpp", "gateway"]
Cause = Literal["filter", "quota", "model", "setting", "too long", "overload", "cut off"]


class Provider(NamedTuple):
    url: str | None
    """The default base URL."""
    key_env: str | None
    """The environment variable that usually holds the provider's key."""
    key_header: str = "authorization"
    token_limit: str | None = None
    """The one field for a reply's limit that all its models heed. None sends what was given."""
    if_no_model: str = "Check the model's name and the base URL."
    may_cut_prompts: bool = False
    """The endpoint may silently truncate a prompt that is too long, and not refuse it."""


PROVIDERS: dict[Kind, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", token_limit="max_completion_tokens"
    ),
    "azure": Provider(
        None,
        "AZURE_OPENAI_API_KEY",
        key_header="api-key",
        token_limit="max_completion_tokens",
        if_no_model=(
            "Give a deployment's name as the model, and either a base URL ending in /openai/v1 "
            "or an api_version."
        ),
    ),
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "vllm": Provider("http://localhost:8000/v1", None),
    "ollama": Provider(
        "http://localhost:11434/v1",
        None,
        token_limit="max_tokens",
        if_no_model="Check that `ollama list` has the model, and that the base URL ends in /v1.",
        may_cut_prompts=True,
    ),
    "llamacpp": Provider("http://localhost:8080/v1", None),
    "gateway": Provider(None, None, may_cut_prompts=True),
}

# Gateways pass on the words of whatever is behind them, so every pattern applies to every kind.
ERROR_PATTERNS: dict[Cause, tuple[str, ...]] = {
    "filter": (
        "content_filter",  # Azure
        "content_policy_violation",
        "contentpolicyviolationerror",  # LiteLLM
        "your prompt was flagged",  # OpenAI
        "your input was flagged",  # OpenRouter, with 403
    ),
    "quota": (
        "insufficient_quota",  # OpenAI, with 429
        "credit_balance",
        "billing_not_active",
        "spend_limit_exceeded",
        "credit balance is too low",  # Anthropic, with 400
        "api usage limits",
        "spend_limit_reached",  # Anthropic, with 429
        "budget_exceeded",  # LiteLLM, with 400 or 429
        "budget has been exceeded",
        "exceededbudget",
        "crossed budget",
        "key limit exceeded",  # OpenRouter, with 403
    ),
    "model": (
        "model_not_found",
        "deploymentnotfound",  # Azure
        "not a valid model id",  # OpenRouter, with 400
        "invalid model name",  # LiteLLM, with 400
    ),
    "setting": ("unsupported_parameter", "unsupported_value", "unsupportedparamserror"),
    "too long": (
        "context_length_exceeded",  # OpenAI, Azure
        "string_above_max_length",
        "exceeds the context window",
        "output tokens must be reduced",  # OpenAI, with 429: more than a whole minute's tokens
        "prompt is too long",  # Anthropic
        "exceed context limit",
        "exceeds the maximum number of tokens allowed",  # Gemini
        "maximum context length",  # vLLM, OpenRouter
        "context length is only",
        "longer than the maximum model length",
        "exceeds the context length",  # Ollama
        "exceed_context_size_error",  # llama.cpp, with 400 or 500
        "exceeds the available context size",
        "contextwindowexceedederror",  # LiteLLM
    ),
    "overload": (
        "overloaded_error",  # Anthropic
        # llama.cpp, with 500: its slots share one cache, which these calls together have filled.
        "context size has been exceeded",
    ),
    # OpenAI, with 400: reasoning took the whole limit.
    "cut off": ("model output limit was reached",),
}
"""Codes and words, in lower case, that say more than an error's status. The first cause wins."""
