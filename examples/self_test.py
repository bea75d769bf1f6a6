"""Code for a task that has no tests: python examples/self_test.py [MODEL]"""

import sys

from reflexq import Client, Task

task = Task(
    prompt="Write a Python function slug(title): lower case, with hyphens in place of spaces.",
    check={"type": "self_test"},
)

with Client() as client:
    model = sys.argv[1] if sys.argv[1:] else "local"
    [result] = client.submit([task], model=model, memory="own").as_completed()

print(result.value)
print(result.status, result.weak_reason or "")
