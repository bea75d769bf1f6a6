"""The Reflexion paper's HumanEval protocol. The same command resumes it.

python examples/reflexion_paper.py HumanEval.jsonl.gz [MODEL]
"""

import hashlib
import sys

from reflexq import Client

with Client() as client:
    model = sys.argv[2] if sys.argv[2:] else "local"
    name = f"paper-{hashlib.sha256(model.encode()).hexdigest()[:8]}"
    batch = client.submit(sys.argv[1], model=model, preset="reflexion-paper", batch_id=name)
    status = batch.wait()

print(f"Batch {name} is {status.state}. {status.reason or ''}")
print(f"{status.passed} passed their own tests. pass@1: {status.hidden_passed} of {status.total}")
