-- Takes sources from a lesson: for each task's id, the batches whose sources go.
-- A lesson with no source left is deleted.
local fence, lesson, leaving = ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local key = key_of(lesson)
if is_fenced_out(fence) or redis.call('EXISTS', key) == 0 then return end

local gave_the_text = false
for task, batches in pairs(leaving) do
  local sources, kept = sources_of(lesson, task), {}
  for _, source in ipairs(sources) do
    if batches[source.batch or ''] then
      gave_the_text = gave_the_text or not source.wording
    else
      table.insert(kept, source)
    end
  end
  save_sources(lesson, task, kept)
  if kept[1] and kept[1] ~= sources[1] then reindex(lesson, task) end
end

local successor
for _, task in ipairs(tasks_of(lesson)) do
  for _, source in ipairs(sources_of(lesson, task)) do
    if not (gave_the_text and source.wording) then return end
    if not successor or rank(source) >= rank(successor) then successor = source end
  end
end
if not successor then
  -- Its id is all that is kept, so that it stays retired if it is learnt again.
  if redis.call('HGET', key, 'state') == 'retired' then redis.call('SADD', prefix .. 'retired', lesson) end
  return delete(lesson)
end

-- No remaining source gave the lesson's text, so it takes the wording of one that remains.
reword(lesson, successor.wording)
if redis.call('HGET', key, 'kind') == 'example' then
  clear_evidence(lesson)
  redis.call('HSET', key, 'question', successor.gist or successor.task)
  -- It was the other answer that a person chose.
  if redis.call('SREM', prefix .. 'pinned', lesson) == 1 then redis.call('HSET', key, 'state', 'candidate') end
end
