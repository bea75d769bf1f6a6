"""The Celery app and its steps, and the ledger in Redis that they work from. Internal."""
