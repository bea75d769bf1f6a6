-- Takes back these rows' results, so that they take another step. Returns how many it took.
-- Each comes with a hash of the outcome that the caller saw, so this is safe to repeat.
local batch, rows = ARGV[1], cjson.decode(ARGV[2])
local key, outcomes, state = batch_key(batch), batch_key(batch, 'outcomes'), state_of(batch)
if not state or state == 'cancelled' then return 0 end

local reopened = 0
for _, one in ipairs(rows) do
  local outcome = redis.call('HGET', outcomes, one.row)
  if outcome and redis.sha1hex(outcome) == one.seen then
    local run = run_of(batch, one.row)
    redis.call('HDEL', outcomes, one.row)
    redis.call('SETRANGE', batch_key(batch, 'marks'), one.row * #one.mark, one.mark)
    redis.call('HSET', batch_key(batch, 'reopened'), one.row, redis.call('LLEN', batch_key(batch, 'finished')))
    for _, tally in ipairs(one.tallies) do redis.call('HINCRBY', key, tally, -1) end
    redis.call('HSET', run.key, unpack(one.fields))
    redis.call('RPUSH', line_of(batch), one.row)
    reopened = reopened + 1
  end
end

if reopened > 0 and state == 'finished' then
  redis.call('HSET', key, 'state', 'paused', 'reason', 'It has been reopened.', 'cause', 'request')
  redis.call('HDEL', key, 'ended')
end
if redis.call('HGET', key, 'error') == '0' then
  redis.call('DEL', batch_key(batch, 'errors'))
  redis.call('HDEL', key, 'commonest_error', 'commonest_error_count')
end
return reopened
