-- Sets an unfinished batch going with these options. Steps that are under way are left alone.
local batch, options, window, budget, gate_timeout = unpack(ARGV)
local key, state = batch_key(batch), state_of(batch)
if state ~= 'running' and state ~= 'paused' then return end

redis.call('HSET', key, 'state', 'running', 'options', options, 'window', window, 'budget', budget)
redis.call('HDEL', key, 'reason', 'cause', 'trouble')
admit(batch)
for _, row in ipairs(redis.call('SMEMBERS', batch_key(batch, 'active'))) do
  local run = run_of(batch, row)
  if not is_leased(run) then
    forget_failures(run)
    if redis.call('HEXISTS', run.key, 'queued') == 0 then publish_at(run, now) end
  end
end
if tonumber(gate_timeout) then
  local waiting = redis.call('ZRANGE', batch_key(batch, 'waiting'), 0, -1, 'WITHSCORES')
  for i = 1, #waiting, 2 do publish_at(run_of(batch, waiting[i]), waiting[i + 1] + gate_timeout) end
end
