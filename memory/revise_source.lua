-- Gives a source a new gist, and has its vector replaced.
local prefix, entry, source, gist, is_long = unpack(ARGV)
local lesson, source_id = string.match(entry, '(.+):(.+)')
local key = prefix .. 'lesson:' .. lesson
if redis.call('HEXISTS', key, 'source:' .. source_id) == 0 then return end

redis.call('HSET', key, 'source:' .. source_id, source)
if redis.call('HEXISTS', key, 'question') == 1 then redis.call('HSET', key, 'question', gist) end
for _, view in ipairs({'tasks', 'examples'}) do
  if redis.call('ZSCORE', prefix .. 'log:' .. view, entry) then
    redis.call('ZADD', prefix .. 'stale:' .. view, redis.call('INCR', prefix .. 'clock'), entry)
    redis.call('ZADD', prefix .. 'log:' .. view, redis.call('INCR', prefix .. 'clock'), entry)
  end
end
if is_long == '0' then redis.call('SREM', prefix .. 'long', entry) end
