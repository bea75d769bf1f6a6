-- Removes a schedule's name and keys. A full Redis would refuse a transaction that did.
redis.call('UNLINK', unpack(ARGV, 2))
redis.call('SREM', 'reflexq:schedules', ARGV[1])
