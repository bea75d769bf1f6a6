"""How near does `teach` come to the embedder's own rate?

    python benchmarks/teaching.py --data FOLDER [--rows 10000]

It teaches Banking77's training rows on a new local stack, after one row has loaded the embedder.
The same texts are then embedded with nothing else to do.
"""

import time

import banking77
from chaos.cluster import scratch_folder
from embedder_alone import texts_a_second
from peers.subprocesses import isolate_environment
from public_data import parser_with_data

from reflexq import Client


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    given = parser.parse_args()
    isolate_environment()
    data = banking77.load(given.data, "dev", given.rows)
    rows = data.labelled([*data.taught, *data.scored][: given.rows])
    with scratch_folder() as folder, Client(home=folder) as client:
        client.memory("warm").teach([{"prompt": "This loads the model.", "expected": "ready"}])
        began = time.monotonic()
        client.memory("timed").teach(rows)
        rate = len(rows) / (time.monotonic() - began)
    alone = texts_a_second([row["prompt"] for row in rows])
    print(f"teach: {rate:.1f} rows a second. The embedder alone: {alone:.1f}. {rate / alone:.0%}")


if __name__ == "__main__":
    main()
