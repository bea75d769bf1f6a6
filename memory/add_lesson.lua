-- Adds a lesson, or one more source of a known lesson. Safe to repeat.
-- Returns whether anything was new, and the namespace's size and capacity.
local prefix, namespace, shelf, lesson, source_id, source, merged_source, views, is_long = unpack(ARGV)
local key, entry = prefix .. 'lesson:' .. lesson, lesson .. ':' .. source_id

if redis.call('HEXISTS', key, 'text') == 0 then
  redis.call('HSET', key, unpack(ARGV, 10))
  redis.call('ZADD', prefix .. shelf, redis.call('INCR', prefix .. 'clock'), lesson)
  redis.call('SADD', 'reflexq:namespaces', namespace)
  if redis.call('HGET', key, 'parents') ~= '' then redis.call('SADD', prefix .. 'principles', lesson) end
  if redis.call('HGET', key, 'state') == 'pinned' then
    redis.call('SADD', prefix .. 'pinned', lesson)
  elseif redis.call('SREM', prefix .. 'retired', lesson) == 1 then
    redis.call('HSET', key, 'state', 'retired')
  end
elseif shelf == 'examples' and redis.call('HGET', key, 'state') ~= 'pinned' then
  -- The newer answer has passed the newer check, and the old one's evidence is not its own.
  if redis.call('HGET', key, 'text') ~= ARGV[11] then
    redis.call('HSET', key, 'source:' .. source_id, source, unpack(ARGV, 10))
  end
elseif redis.call('HGET', key, 'text') ~= ARGV[11] then
  source = merged_source
end

local is_new = redis.call('HSETNX', key, 'source:' .. source_id, source)
if is_new == 1 then
  for view in string.gmatch(views, '%a+') do
    redis.call('ZADD', prefix .. 'log:' .. view, redis.call('INCR', prefix .. 'clock'), entry)
  end
  if is_long == '1' then redis.call('SADD', prefix .. 'long', entry) end
end
return {
  is_new,
  redis.call('ZCARD', prefix .. 'lessons') + redis.call('ZCARD', prefix .. 'examples'),
  redis.call('HGET', prefix .. 'settings', 'capacity'),
}
