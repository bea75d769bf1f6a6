"""Tools: validating them at submission, and using them for a model."""
