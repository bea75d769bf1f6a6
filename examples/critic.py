"""A critic redoes the sum in Python, and the revision gets it: python examples/critic.py [MODEL]"""

import sys

from reflexq import Client, Task

task = Task(
    prompt="17 crates hold 24 eggs each, and 9 eggs break. How many are left?", expected=399
)

with Client() as client:
    model = sys.argv[1] if sys.argv[1:] else "local"
    batch = client.submit([task], model=model, strategy="critic", tools=["python"], memory="own")
    [result] = batch.as_completed()

for trial in result.trials:
    print(trial.answer, trial.reflection or "", sep="\n")
print(result.status)
