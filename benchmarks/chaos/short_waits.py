"""A plugin for the workers, which cuts two waits that would outlast a round."""

from reflexq.workers.app import app
from reflexq.workers.calls.waves import step

app.conf.broker_transport_options |= {
    "visibility_timeout": 3,
    "unacked_restore_interval": 1,
    "unacked_restore_throttle": 1,
    # A worker may be killed or frozen while it holds the right to restore.
    "unacked_mutex_expire": 3,
}
# The scripted provider lists a job at once, where a real one is given ten minutes.
step._SETTLING_SECONDS = 5
