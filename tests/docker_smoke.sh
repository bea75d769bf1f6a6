#!/usr/bin/env bash
# On a host with Docker: builds the compose stack, runs a batch through it and removes it again.
# The model is scripted, so this proves the wiring and nothing about any model.
set -euo pipefail
cd "$(dirname "$0")/.."

export COMPOSE_PROJECT_NAME=reflexq-smoke REFLEXQ_FLOWER_PORT=15555
export REDIS_PASSWORD="smoke$RANDOM$RANDOM" REFLEXQ_FLOWER_PASSWORD="smoke$RANDOM$RANDOM"
export REFLEXQ_DASHBOARD_TOKEN="smoke-test-token-$RANDOM$RANDOM"
export OPENAI_API_KEY= OPENAI_BASE_URL=
trap 'docker compose down --volumes --timeout 5' EXIT

docker compose up --build --detach --wait

# The endpoint listens on loopback, so it runs beside the actor.
docker compose exec -T actor python - <<'PYTHON'
import tempfile

from reflexq import Client
from reflexq.cli import app
from reflexq.testing import ScriptedEndpoint

with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
    file.write('{"text": "Name it double.", "task": "Write a function that doubles a number."}')
    file.flush()
    app(["lessons", "import", file.name], standalone_mode=False)

task = {
    "prompt": "Write a function that doubles its argument.",
    "check": {"type": "python", "tests": "assert double(2) == 4"},
}
with ScriptedEndpoint("def double(x): return 2 * x") as endpoint, Client() as client:
    batch = client.submit(
        [task], model="scripted", base_url=endpoint.url, max_trials=1, freeze_memory=True
    )
    batch.wait(timeout=600)
    [result] = batch.results()
assert result.passed and result.trials[0].lessons, result
PYTHON

docker compose exec -T evaluator reflexq doctor
flower=http://127.0.0.1:$REFLEXQ_FLOWER_PORT
test "$(curl -s -o /dev/null -w '%{http_code}' "$flower")" = 401
curl --fail -s -o /dev/null -u "reflexq:$REFLEXQ_FLOWER_PASSWORD" "$flower"
echo "The compose stack works."
