-- Turns staged tasks into a batch, all at once. The batch is paused until resume.lua starts it.
local batch, staging, total = unpack(ARGV)
local key = batch_key(batch)

if redis.call('EXISTS', key) == 1 then return 'exists' end
if redis.call('HLEN', staging .. ':tasks') ~= tonumber(total) then return 'incomplete' end

for _, part in ipairs({'tasks', 'ids'}) do
  redis.call('RENAME', staging .. ':' .. part, batch_key(batch, part))
  redis.call('PERSIST', batch_key(batch, part))
end
redis.call('HSET', key, 'state', 'paused', 'reason', 'It has not been started.',
  'cause', 'request', 'total', total, 'admitted', 0, 'created', now, unpack(ARGV, 4))
redis.call('ZADD', 'reflexq:batches', now, batch)
return 'sealed'
