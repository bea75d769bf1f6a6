-- Evicts lessons, each given as an id and whether it was retired when it was chosen. One that a person
-- has since pinned, edited or restored stays. So do the rest, once the namespace is down to its size.
local size = tonumber(ARGV[2])
for _, chosen in ipairs(cjson.decode(ARGV[3])) do
  if redis.call('ZCARD', prefix .. 'lessons') + redis.call('ZCARD', prefix .. 'examples') <= size then return end
  local lesson, was_retired = unpack(chosen)
  local is_saved = redis.call('HGET', key_of(lesson), 'state') == 'pinned'
    or redis.call('ZSCORE', prefix .. 'edited', lesson)
    or was_retired and not is_retired(lesson)
  if not is_saved then
    -- Its id is kept, so that it stays retired if it is learnt again.
    if is_retired(lesson) then redis.call('SADD', prefix .. 'retired', lesson) end
    delete(lesson)
  end
end
