"""A plugin for the workers, which cuts a wait that would outlast a round."""

from reflexq.workers.calls.waves import step

# The scripted provider lists a job at once, where a real one is given ten minutes.
step._SETTLING_SECONDS = 5
