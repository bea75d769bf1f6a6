-- Ends a step: stores the run's record and names its next step or, if there is none, its outcome.
-- Returns the steps that the caller must publish.
local batch, row, token, record, next_step, status, reason, fault, increments, gate_timeout = unpack(ARGV)
local run, key = run_of(batch, row), batch_key(batch)

if not holds(run, token) then return {} end
release(run)
if state_of(batch) == 'cancelled' then return {} end

for _, increment in ipairs(cjson.decode(increments)) do
  if redis.call('EXISTS', increment[1]) == 1 then
    redis.call('HINCRBY', increment[1], increment[2], 1)
  end
end
if redis.call('HEXISTS', run.key, 'failures') == 1 then
  forget_failures(run)
  redis.call('HDEL', key, 'trouble')
end
redis.call('DEL', run.journal)

if next_step ~= '' then
  redis.call('HSET', run.key, 'record', record, 'step', next_step)
  if string.match(next_step, '^review:') then
    -- It waits for a person, and holds neither a worker nor a place in the window.
    redis.call('ZADD', batch_key(batch, 'waiting'), now, row)
    if tonumber(gate_timeout) then publish_at(run, now + gate_timeout) end
    return make_way(run)
  end
  publishing(run)
  return {addressed(run)}
end

if fault ~= '' then
  -- Errors that differ only in their numbers, such as counts of tokens, are of one kind.
  local kind = redis.sha1hex((string.gsub(fault, '%d+', '')))
  local count = redis.call('HINCRBY', batch_key(batch, 'errors'), kind, 1)
  if count > (tonumber(redis.call('HGET', key, 'commonest_error_count')) or 0) then
    redis.call('HSET', key, 'commonest_error', fault, 'commonest_error_count', count)
  end
end

local calls, input, output = unpack(redis.call('HMGET', run.key, 'calls', 'input_tokens', 'output_tokens'))
redis.call('HSET', batch_key(batch, 'outcomes'), row, string.format(
  '{"status":"%s","reason":"%s","usage":{"calls":%d,"input_tokens":%d,"output_tokens":%d},"run":',
  status, reason, calls or 0, input or 0, output or 0) .. record .. '}')
redis.call('DEL', run.key)
if redis.call('RPUSH', batch_key(batch, 'finished'), row) == tonumber(redis.call('HGET', key, 'total')) then
  redis.call('HSET', key, 'state', 'finished', 'ended', now)
  redis.call('HDEL', key, 'reason', 'cause', 'trouble')
end
return make_way(run)
