-- Stops a settled batch from taking any step but a recheck, and lines up its unfinished runs for
-- one. Then come the fields to set. Returns 0 if the batch is not settled.
local batch = ARGV[1]
local key, state = batch_key(batch), state_of(batch)
local is_busy = redis.call('ZCOUNT', batch_key(batch, 'leases'), '(' .. now, '+inf') > 0
  or state == 'running' and redis.call('SCARD', batch_key(batch, 'active')) > 0
if is_busy or not state or state == 'cancelled' then return 0 end

if state ~= 'finished' then
  redis.call('HSET', key, 'state', 'paused', 'reason', 'It is to be rechecked.', 'cause', 'request')
end
redis.call('HSET', key, 'rechecking', 1, unpack(ARGV, 2))

local rows = unfinished_rows(batch)
for _, part in ipairs({'active', 'crowded-out', 'rechecks', 'waiting', 'aside', 'scouts'}) do
  redis.call('DEL', batch_key(batch, part))
end
for _, row in ipairs(rows) do
  local run = run_of(batch, row)
  local step = redis.call('HGET', run.key, 'step') or 'actor:1'
  release(run)
  forget_failures(run)
  if step ~= 'actor:1' then
    -- A check's own journal is out of date. Any other holds replies or a decision that still stand.
    local stands = string.match(step, '^actor') or string.match(step, '^re[fv]')
    if stands and redis.call('EXISTS', run.journal) == 1 then
      redis.call('RENAME', run.journal, run.key .. ':parked')
      redis.call('HSET', run.key, 'parked', step)
    end
    redis.call('DEL', run.journal)
    redis.call('HSET', run.key, 'step', 'recheck:0')
    redis.call('RPUSH', batch_key(batch, 'rechecks'), row)
  else
    redis.call('RPUSH', batch_key(batch, 'crowded-out'), row)
  end
end
return 1
