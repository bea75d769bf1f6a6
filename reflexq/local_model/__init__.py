"""A chat model on this machine's CPU, behind an OpenAI-compatible endpoint. Internal."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
KEY_VARIABLE = "REFLEXQ_LOCAL_MODEL_KEY"
WEIGHTS = "weights-v1.safetensors"
"""The file that marks a converted folder, and the version of its format."""
