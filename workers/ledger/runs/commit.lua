-- Ends a step: stores the run's record and names its next step or, if there is none, its outcome.
-- Returns the steps that the caller must publish, or nothing if the lease is lost or the batch cancelled.
--include ledger/admission/prelude.lua
--include ledger/totals/prelude.lua
--include ledger/totals/review_order.lua
local batch, row, token, record, changes, gate_timeout = unpack(ARGV)
changes = cjson.decode(changes)
local next_step, fault = changes.next_step, changes.fault
local run, key = run_of(batch, row), batch_key(batch)

if not holds(run, token) then return end
release(run)
if state_of(batch) == 'cancelled' then return end

for _, increment in ipairs(changes.increments) do
  local hash, field, amount = unpack(increment)
  local exists = hash == METRICS or redis.call('EXISTS', hash) == 1
  if exists and redis.call('HINCRBY', hash, bounded_counter(hash, field), amount or 1) < 0 then
    redis.call('HSET', hash, field, 0)
  end
end
if is_met(changes.texts_if) then
  for id, text in pairs(changes.texts) do redis.call('HSETNX', batch_key(batch, 'texts'), id, text) end
end
if redis.call('HEXISTS', run.key, 'failures') == 1 then
  clear_failures(run)
  redis.call('HDEL', key, 'trouble')
end
redis.call('HDEL', run.key, 'strikes')
redis.call('DEL', run.journal)

-- If a recheck has changed nothing, the step that it interrupted gets back its `parked` journal.
local parked = redis.call('HGET', run.key, 'parked')
if parked then
  if parked == next_step then redis.call('RENAME', run.key .. ':parked', run.journal) end
  redis.call('DEL', run.key .. ':parked')
  redis.call('HDEL', run.key, 'parked')
end

-- What this step taught must give way to a person's correction, and the gate need not ask again.
local correction = latest_correction(run)
if correction then mark_untaught(run) end
if changes.rank then set_rank(run, correction and '' or changes.rank) end
if changes.is_changed then redis.call('ZADD', batch_key(batch, 'changed'), row, row) end

if next_step then
  redis.call('HSET', run.key, 'record', record, 'step', next_step)
  local is_for_review = string.match(next_step, '^review:') and parked ~= next_step
  if is_for_review and correction then
    redis.call('HSET', run.journal, 'decision', UPHELD)
  elseif is_for_review then
    -- It waits for a person, and holds neither a worker nor a place in the window.
    redis.call('ZADD', batch_key(batch, 'waiting'), now, row)
    if tonumber(gate_timeout) then publish_at(run, now + gate_timeout) end
    return leave_window(run)
  end
  if is_rechecking(batch) and not string.match(next_step, '^hidden_check:') then
    redis.call('RPUSH', ready_key(batch), row)
    return leave_window(run)
  end
  note_published(run)
  return {address_of(run)}
end

if fault then
  -- Errors that differ only in their numbers, such as counts of tokens, are of one kind.
  local kind = redis.sha1hex((string.gsub(fault, '%d+', '')))
  local count = redis.call('HINCRBY', batch_key(batch, 'errors'), kind, 1)
  if count > (tonumber(redis.call('HGET', key, 'commonest_error_count')) or 0) then
    redis.call('HSET', key, 'commonest_error', fault, 'commonest_error_count', count)
  end
end

redis.call('HSET', batch_key(batch, 'outcomes'), row, string.format(
  '{"status":"%s","reason":"%s","usage":%s,"run":',
  changes.status, changes.reason, usage_as_json(run.key)) .. record .. '}')
redis.call('SETRANGE', task_codes_key(batch), row * #changes.code, changes.code)
redis.call('DEL', run.key)
redis.call('RPUSH', batch_key(batch, 'finished'), row)

local done = redis.call('HLEN', batch_key(batch, 'outcomes'))
local total, passed, answered, most_failures = unpack(redis.call('HMGET', key, 'total', 'passed', 'answered', 'most_failures'))
if done == tonumber(total) then
  finish(batch)
elseif done == tonumber(most_failures) and not (passed or answered) and redis.call('HSETNX', key, 'doubted', 1) == 1 then
  pause(batch, string.format('None of its first %d tasks passed, despite retries. ' ..
    'Look at a few with `reflexq show`: the check may be wrong.', done), 'failures')
end
return leave_window(run)
