-- Comes before every script.

-- A full Redis refuses a script only at its first write, and never refuses a deletion. After this,
-- a lesson that has been paid for can always be kept.
redis.call('DEL', 'reflexq:nothing')

-- Marks an entry for removal from Chroma.
local function unlog(prefix, entry)
  for _, view in ipairs({'tasks', 'failures', 'examples'}) do
    if redis.call('ZREM', prefix .. 'log:' .. view, entry) == 1 then
      redis.call('ZADD', prefix .. 'stale:' .. view, redis.call('INCR', prefix .. 'clock'), entry)
    end
  end
  redis.call('SREM', prefix .. 'long', entry)
end
