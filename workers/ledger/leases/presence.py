"""Tells a dead worker from a slow one, by a connection that it keeps open for nothing else.

The system closes a killed process's connections at once, and keeps those of one that is busy or
frozen. Redis counts a channel's subscribers, so repair/due.lua can see which has happened.
"""

import secrets
from typing import Any

from redis import Redis, ResponseError


class Presence:
    def __init__(self, redis: Redis) -> None:
        self.channel = ""
        """Empty if Redis refuses the subscription, as when it allows this user no channels."""
        self._redis: Any = redis
        self._name = f"reflexq:presence:{secrets.token_hex(4)}"
        self._subscription = self._redis.pubsub()

    def keep(self) -> None:
        """Subscribes again if the connection was lost, or leads to a primary that is no more."""
        try:
            # A partition can leave Redis with half a connection, until it writes to that.
            self._redis.publish(self._name, "")
            [(_, subscribers)] = self._redis.pubsub_numsub(self._name)
            if subscribers:
                while self._subscription.get_message():
                    pass
            else:
                self._subscription.close()
                self._subscription.subscribe(self._name)
                self._subscription.get_message(timeout=1)
            self.channel = self._name
        except ResponseError:
            self.channel = ""
