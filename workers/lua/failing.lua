-- Notes that a step met a broken service. Returns how many times it has, for how long, and how
-- many calls of the batch have succeeded meanwhile.
local batch, row, token, cause = unpack(ARGV)
local run, key = run_of(batch, row), batch_key(batch)
if not holds(run, token) then return {0, 0, 0} end

local calls = redis.call('HGET', key, 'calls') or 0
redis.call('HSET', key, 'trouble', cause)
redis.call('HSETNX', run.key, 'failing_since', now)
redis.call('HSETNX', run.key, 'calls_before', calls)
local since, calls_before = unpack(redis.call('HMGET', run.key, 'failing_since', 'calls_before'))
return {redis.call('HINCRBY', run.key, 'failures', 1), now - since, calls - calls_before}
