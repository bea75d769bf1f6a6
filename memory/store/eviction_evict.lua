-- Evicts lessons, each given as an id and whether it is retired. One that a person has pinned or
-- edited since it was chosen stays.
for _, chosen in ipairs(cjson.decode(ARGV[2])) do
  local lesson, retired = unpack(chosen)
  local is_pinned = redis.call('HGET', key_of(lesson), 'state') == 'pinned'
  if not is_pinned and not redis.call('ZSCORE', prefix .. 'edited', lesson) then
    -- Its id is kept, so that it stays retired if it is learnt again.
    if retired then redis.call('SADD', prefix .. 'retired', lesson) end
    delete(lesson)
  end
end
