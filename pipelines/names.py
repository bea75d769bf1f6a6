"""The rule for names that users choose: batch ids and namespaces."""

import re

_NAME = re.compile(r"\w[\w.@/+=-]{0,127}")


def check_name(name: str) -> str:
    """Names become parts of Redis keys, between colons, and are printed in commands to copy."""
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a valid name. Use up to 128 letters, digits and _ . @ / + = -, "
            "starting with a letter or digit."
        )
    return name
