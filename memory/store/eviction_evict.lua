-- Evicts lessons, each given as an id, whether it was retired when it was chosen, and whether its
-- evidence retires it. One that a person has since pinned, edited or restored stays.
for _, chosen in ipairs(cjson.decode(ARGV[2])) do
  local lesson, was_retired, harms = unpack(chosen)
  local retired = harms or is_retired(lesson)
  local is_saved = redis.call('HGET', key_of(lesson), 'state') == 'pinned'
    or redis.call('ZSCORE', prefix .. 'edited', lesson)
    or was_retired and not retired
  if not is_saved then
    -- Its id is kept, so that it stays retired if it is learnt again.
    if retired then redis.call('SADD', prefix .. 'retired', lesson) end
    delete(lesson)
  end
end
