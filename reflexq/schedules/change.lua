-- Replaces a schedule's state, unless it has changed since it was read.
local key, lease, token, read, version, state, most_history, most_notices, ended = unpack(ARGV, 1, 9)

local current = redis.call('HGET', key, 'version')
if current == version then return 'changed' end
if lease ~= '' and redis.call('HGET', lease, 'token') ~= token then return 'fenced' end
if current ~= read then return 'stale' end

redis.call('HSET', key, 'state', state, 'version', version)
for i = 10, #ARGV do
  redis.call('LPUSH', key .. (i < 10 + ended and ':history' or ':notices'), ARGV[i])
end
redis.call('LTRIM', key .. ':history', 0, most_history - 1)
redis.call('LTRIM', key .. ':notices', 0, most_notices - 1)
return 'changed'
