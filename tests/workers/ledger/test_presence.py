from reflexq.workers.ledger.leases.presence import Presence
from tests.support import eventually


def test_half_a_connection_that_a_partition_left_does_not_outlive_its_worker(stack):
    redis, presence = stack.redis, Presence(stack.redis)
    presence.keep()
    with redis.pubsub(ignore_subscribe_messages=True) as half:
        half.subscribe(presence.channel)

        def is_written_to():
            presence.keep()
            return half.get_message()

        eventually(is_written_to, 5)  # The worker's machine would answer with a reset.
    eventually(lambda: redis.pubsub_numsub(presence.channel) == [(presence.channel, 1)])
