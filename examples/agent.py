"""Reflexion with an agent that searches a folder: python examples/agent.py [MODEL]"""

import sys
from pathlib import Path

from reflexq import Client, Task

task = Task(
    prompt="For how many seconds does reflexq retry a broken service? Search to find out.",
    tools=[{"type": "search", "folder": str(Path(__file__).parent.parent / "docs")}],
    expected=180,
)

with Client() as client:
    model = sys.argv[1] if sys.argv[1:] else "local"
    [result] = client.submit([task], model=model, max_steps=4, memory="own").as_completed()

for action in result.trials[-1].actions:
    print(f"{action.tool}: {action.input}")
print(result.status, result.answer)
