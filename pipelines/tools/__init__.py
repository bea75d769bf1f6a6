"""Tools: validating them at submission, and using them for a model."""

from reflexq.pipelines.tools.base import Tool, Toolbox
from reflexq.pipelines.tools.use import (
    TOOLS,
    observe,
    parse_tools,
    run_hooks,
    tools_attachments,
    tools_of,
    tools_run_code,
)

__all__ = [
    "TOOLS",
    "Tool",
    "Toolbox",
    "observe",
    "parse_tools",
    "run_hooks",
    "tools_attachments",
    "tools_of",
    "tools_run_code",
]
