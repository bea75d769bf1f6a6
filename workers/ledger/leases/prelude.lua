-- A run's lease, and the model call that it has in flight. The call counts against the limits on
-- concurrency only as long as the lease lasts, so a dead worker's calls free their slots.

-- The sorted sets that count a call as in flight: its endpoint's, its model's, and one for the metrics.
local function in_flight_sets(call)
  return {call.endpoint .. ':calls', call.model .. ':calls', 'reflexq:all:calls'}
end

local function in_flight_until(call, time)
  for _, key in ipairs(in_flight_sets(call)) do redis.call('ZADD', key, time, call.id) end
end

local function end_call(call)
  for _, key in ipairs(in_flight_sets(call)) do redis.call('ZREM', key, call.id) end
end

-- The fence: a worker that lost its lease can change nothing, however late it wakes up.
local function holds(run, token)
  return redis.call('HGET', run.key, 'holder') == token
end

-- Whether a hash's field has the value that a `Condition` names, if one is given.
local function is_met(condition)
  return type(condition) ~= 'table' or (redis.call('HGET', condition[1], condition[2]) or '') == condition[3]
end

local function is_leased(run)
  return (tonumber(redis.call('ZSCORE', batch_key(run.batch, 'leases'), run.row)) or 0) > now
end

-- Repair begins to look for a worker that has not renewed a lease for this long.
local SILENCE = 2000

local function lease(run, token, duration)
  redis.call('HSET', run.key, 'holder', token)
  redis.call('HDEL', run.key, 'queued', 'absences')
  redis.call('ZADD', batch_key(run.batch, 'leases'), now + duration, run.row)
  publish_at(run, now + math.min(duration, SILENCE))
end

-- Ends the model call that the run has in flight, if it has one, and returns it.
local function end_call_of(run)
  local stored = redis.call('HGET', run.key, 'call')
  if not stored then return end
  local call = cjson.decode(stored)
  redis.call('HDEL', run.key, 'call')
  end_call(call)
  return call
end

local function release(run)
  end_call_of(run)
  redis.call('HDEL', run.key, 'holder', 'queued')
  redis.call('ZREM', batch_key(run.batch, 'leases'), run.row)
  redis.call('ZREM', DUE, run.name)
end
