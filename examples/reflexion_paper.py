"""The Reflexion paper's HumanEval protocol. The same command resumes it.

python examples/reflexion_paper.py HumanEval.jsonl.gz [MODEL]
"""

import gzip
import hashlib
import json
import sys

from reflexq import Client, Task

with gzip.open(sys.argv[1], "rt") as lines:
    tasks = [
        Task(
            id=row["task_id"],
            prompt=f"Complete this Python function.\n\n```python\n{row['prompt']}\n```",
            hidden_check={"type": "python", "tests": f"{row['test']}\ncheck({row['entry_point']})"},
        )
        for row in map(json.loads, lines)
    ]

with Client() as client:
    model = sys.argv[2] if sys.argv[2:] else "local"
    name = f"paper-{hashlib.sha256(model.encode()).hexdigest()[:8]}"
    status = client.submit(tasks, model=model, preset="reflexion-paper", batch_id=name).wait()

print(f"Batch {name} is {status.state}. {status.reason or ''}")
print(f"{status.passed} passed their own tests. pass@1: {status.hidden_passed} of {status.total}")
