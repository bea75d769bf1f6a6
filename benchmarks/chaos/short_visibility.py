"""A plugin for the workers: the visibility timeout is seconds, not an hour."""

from reflexq.workers.app import app

app.conf.broker_transport_options |= {
    "visibility_timeout": 3,
    "unacked_restore_interval": 1,
    "unacked_restore_throttle": 1,
    # A worker may be killed or frozen while it holds the right to restore.
    "unacked_mutex_expire": 3,
}
