"""A Redis's keys as JSON Lines, which unlike its own files can be read, and loaded by any Redis."""

from tests.support import read_rows, write_rows


def dump(redis, path):
    read = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True)),
    }
    kinds = {key: redis.type(key) for key in redis.scan_iter("reflexq:*") if redis.ttl(key) == -1}
    rows = [{"key": key, "type": kind, "value": read[kind](key)} for key, kind in kinds.items()]
    write_rows(path, sorted(rows, key=lambda row: row["key"]))


def load(redis, path):
    write = {
        "string": redis.set,
        "hash": lambda key, value: redis.hset(key, mapping=value),
        "list": lambda key, value: redis.rpush(key, *value),
        "set": lambda key, value: redis.sadd(key, *value),
        "zset": redis.zadd,
    }
    for row in read_rows(path):
        write[row["type"]](row["key"], row["value"])
