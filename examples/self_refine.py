"""Draft, critique against weighted criteria, revise: python examples/self_refine.py [MODEL]"""

import sys

from reflexq import Client, Task

task = Task(
    prompt="Write one sentence to sell a tin of green tea.",
    check={"type": "rubric", "criteria": {"It names a flavour.": 2, "It has under 20 words.": 1}},
)

with Client() as client:
    model = sys.argv[1] if sys.argv[1:] else "local"
    batch = client.submit([task], model=model, strategy="self-refine", patience=2, memory="own")
    [result] = batch.as_completed()

for trial in result.trials:
    print(trial.score, trial.answer)
print(result.status, result.error or result.stop_reason)
