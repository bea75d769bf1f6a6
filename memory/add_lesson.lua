-- Adds a lesson, or one more source of a known lesson. Safe to repeat. Returns 1 if it was new.
local lesson_key, log, by_age, namespaces = unpack(KEYS)
local namespace, lesson, source_id, source = unpack(ARGV)

if redis.call('EXISTS', lesson_key) == 0 then
  redis.call('HSET', lesson_key, unpack(ARGV, 5))
  redis.call('RPUSH', by_age, lesson)
  redis.call('SADD', namespaces, namespace)
end
if redis.call('HSETNX', lesson_key, 'source:' .. source_id, source) == 0 then
  return 0
end
redis.call('RPUSH', log, lesson .. ':' .. source_id)
return 1
