"""The baseline: fresh samples, with no feedback. python examples/resample.py [MODEL]"""

import sys

from reflexq import Client, Task

task = Task(prompt="What is 17 * 23? Reply with the number.", expected=391)

with Client() as client:
    model = sys.argv[1] if sys.argv[1:] else "local"
    [result] = client.submit([task], model=model, strategy="resample", max_trials=5).as_completed()

print(f"{result.status} after {len(result.trials)} trials and {result.usage.tokens} tokens")
