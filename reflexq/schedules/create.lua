-- Stores a schedule with its staged tasks, all at once.
local key, name, format, definition, state, staging, total = unpack(ARGV)

local existing = redis.call('HGET', key, 'definition')
if existing then return existing == definition and 'created' or 'exists' end
if redis.call('HLEN', staging) ~= tonumber(total) then return 'incomplete' end

if tonumber(total) > 0 then
  redis.call('RENAME', staging, key .. ':tasks')
  redis.call('PERSIST', key .. ':tasks')
end
redis.call('HSET', key, 'format', format, 'definition', definition, 'state', state,
  'version', staging)
redis.call('SADD', 'reflexq:schedules', name)
return 'created'
