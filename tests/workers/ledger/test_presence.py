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


def test_a_worker_is_present_though_somebody_listens_to_every_channel(stack):
    redis, presence = stack.redis, Presence(stack.redis)
    with redis.pubsub() as listener:
        listener.psubscribe("*")
        assert listener.get_message(timeout=5)
        presence.keep()
        assert redis.pubsub_numsub(presence.channel) == [(presence.channel, 1)]
