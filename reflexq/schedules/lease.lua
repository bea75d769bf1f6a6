-- Takes a lease that is free, or renews one's own.
local key, lease, token, milliseconds, purpose = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local holder, renewed = unpack(redis.call('HMGET', lease, 'token', 'renewed'))
if holder ~= token then
  if purpose == 'renew' or redis.call('EXISTS', key) == 0 then return 0 end
  -- Not an expiry: once the clock is set back, a dead holder's would lie far ahead.
  if holder and math.abs(now - renewed) < tonumber(milliseconds) then return 0 end
end
redis.call('HSET', lease, 'token', token, 'renewed', now)
return 1
