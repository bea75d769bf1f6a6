-- Notes that a step met a broken service. Returns how many times it has, for how long, and how
-- many calls of the batch have ever succeeded.
local batch, row, token, cause = unpack(ARGV)
local run, key = run_of(batch, row), batch_key(batch)
if not holds(run, token) then return {0, 0, 0} end

redis.call('HSET', key, 'trouble', cause)
redis.call('HSETNX', run.key, 'failing_since', now)
return {
  redis.call('HINCRBY', run.key, 'failures', 1),
  now - redis.call('HGET', run.key, 'failing_since'),
  tonumber(redis.call('HGET', key, 'calls')) or 0,
}
