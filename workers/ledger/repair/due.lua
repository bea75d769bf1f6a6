-- Returns the steps that need a message: new, resumed or deferred ones, those whose worker has died
-- or let its lease run out, and those whose message was lost.
--include ledger/admission/prelude.lua

local LOOK_AGAIN = 1000
-- Counted in looks and not in time, so that an outage of Redis itself counts as one.
local MOST_ABSENCES = 3

-- See leases/presence.py. A worker that cannot be looked for is taken to be there.
local function is_connected(token)
  local channel = string.match(token or '', '^(.+)/')
  return not channel or redis.pcall('PUBSUB', 'NUMSUB', channel)[2] ~= 0
end

-- A silent worker keeps its lease to the end, unless its connection has closed and stays closed.
local function keeps_lease(run)
  if not is_leased(run) then return false end
  if is_connected(redis.call('HGET', run.key, 'holder')) then return true end
  if redis.call('HINCRBY', run.key, 'absences', 1) <= MOST_ABSENCES then return true end
  redis.call('ZADD', batch_key(run.batch, 'leases'), now, run.row)
  return false
end

-- Queues are first in, first out. So a message is lost, and not merely queued, if its
-- queue is empty or a later message has been served. This keeps repair from flooding a slow queue.
local function is_still_queued(run)
  local step, queued = unpack(redis.call('HMGET', run.key, 'step', 'queued'))
  if not queued then return false end
  local queue = queue_of(step)
  local served = tonumber(redis.call('HGET', SERVED, queue)) or 0
  return redis.call('LLEN', queue) > 0 and served <= tonumber(queued)
end

for _, batch in ipairs(redis.call('ZRANGEBYSCORE', ASLEEP, '-inf', now)) do
  local cause = redis.call('HGET', batch_key(batch), 'cause')
  if cause ~= 'full' and cause ~= 'daily_budget' then
    redis.call('ZREM', ASLEEP, batch)
  elseif redis.call('EXISTS', FULL) == 0 then
    resume(batch)
  end
end

local steps = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', now, 'LIMIT', 0, 1000)) do
  local run = run_of(string.match(name, '^(.*):(%-?%d+)$'))
  if redis.call('EXISTS', run.key) == 0 then
    redis.call('ZREM', DUE, name)
  elseif redis.call('ZSCORE', batch_key(run.batch, 'waiting'), run.row) then
    -- Its wait for a person has timed out. In a paused batch, they can still decide until it resumes.
    if state_of(run.batch) == 'running' then end_review_wait(run) else redis.call('ZREM', DUE, name) end
  elseif pause_if_full(run.batch) then
    -- No message could be sent. It is looked at again once there is room.
    publish_at(run, now + DELIVERY_TIMEOUT)
  elseif keeps_lease(run) or is_still_queued(run) then
    publish_at(run, now + LOOK_AGAIN)
  else
    local holder, queued = unpack(redis.call('HMGET', run.key, 'holder', 'queued'))
    if holder or queued then
      redis.call('HINCRBY', METRICS, queued and 'repairs|message_lost' or 'repairs|lease_expired', 1)
    end
    note_published(run)
    table.insert(steps, address_of(run))
  end
end
return steps
