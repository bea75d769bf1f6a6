-- Pauses or cancels a batch. Its runs are parked as their next steps come up.
local batch, how, reason, cause = unpack(ARGV)
local state = state_of(batch)

if how == 'paused' then
  pause(batch, reason, cause)
elseif state == 'running' or state == 'paused' then
  redis.call('HSET', batch_key(batch), 'state', 'cancelled', 'ended', now)
  redis.call('HDEL', batch_key(batch), 'reason', 'cause')
end
