"""What sets each kind of OpenAI-compatible endpoint apart."""

from typing import Literal, NamedTuple

Kind = Literal["openai", "azure", "anthropic", "vllm", "ollama", "llamacpp", "gateway"]


class Provider(NamedTuple):
    url: str | None
    """Where it is, unless the user says otherwise."""
    key_env: str | None
    """The variable that holds its key, by the provider's own custom."""


PROVIDERS: dict[Kind, Provider] = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "azure": Provider(None, "AZURE_OPENAI_API_KEY"),
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "vllm": Provider("http://localhost:8000/v1", None),
    "ollama": Provider("http://localhost:11434/v1", None),
    "llamacpp": Provider("http://localhost:8080/v1", None),
    "gateway": Provider(None, None),
}
