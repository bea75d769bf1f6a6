-- Adds a lesson, or one more source of a known lesson. Safe to repeat.
-- Returns whether anything was new, and the namespace's size and capacity.
local fence, given = ARGV[2], cjson.decode(ARGV[3])
if is_fenced_out(fence) then return {0, 0, false} end

-- A task that runs every hour would otherwise grow without end.
local MOST_ORIGINS = 8
local lesson, task, fields, source = given.id, given.task, given.fields, given.source
local key, is_example = key_of(lesson), fields.kind == 'example'
local text, state = unpack(redis.call('HMGET', key, 'text', 'state'))

local is_edit = is_example and origin_of(source) == BY_HAND

local function may_replace()
  if given.replaces and is_edit then return true end
  if not given.replaces or state == 'pinned' or is_retired(lesson) then return false end
  for _, one in ipairs(tasks_of(lesson)) do
    for _, other in ipairs(sources_of(lesson, one)) do
      if not other.wording and rank(other) > rank(source) then return false end
    end
  end
  return true
end

-- Of those between the indexed source and the newest, the oldest that says least for the text.
local function most_expendable(sources)
  local function worth(i) return rank(sources[i]) + (sources[i].wording and 0 or 3) end
  local least = 2
  for i = 3, #sources - 1 do
    if worth(i) < worth(least) then least = i end
  end
  return least
end

if not text then
  for field, value in pairs(fields) do redis.call('HSET', key, field, value) end
  redis.call('ZADD', prefix .. (is_example and 'examples' or 'lessons'), next_position(), lesson)
  redis.call('SADD', 'reflexq:namespaces', given.namespace)
  if fields.parents ~= '' then redis.call('SADD', prefix .. 'principles', lesson) end
  -- A person's answer overrules the evidence. An example that a person retired is in retired-twins too.
  local overrules = is_example and source.by_person
  if fields.state == 'pinned' then
    redis.call('SADD', prefix .. 'pinned', lesson)
  elseif redis.call('SREM', prefix .. 'retired', lesson) == 1 and not overrules
    or is_example and redis.call('SISMEMBER', prefix .. 'retired-twins', given.twin) == 1 then
    redis.call('HSET', key, 'state', 'retired')
  end
elseif text ~= fields.text and may_replace() then
  -- The newer answer has passed the newer check.
  change_answer(lesson, fields.text, fields.question)
end

local wording = source.wording or fields.text
source.wording = wording ~= redis.call('HGET', key, 'text') and wording or nil
local sources, place = sources_of(lesson, task), nil
for i, other in ipairs(sources) do
  if origin_of(other) == origin_of(source) then place = i end
end

if #sources == 0 then
  local entry, retired = lesson .. ':' .. task, is_retired(lesson)
  for _, index in ipairs(given.indexes) do add_entry(index, entry, retired) end
  if given.is_long then redis.call('SADD', prefix .. 'long', entry) end
end
if not place then
  table.insert(sources, source)
  if #sources > MOST_ORIGINS then table.remove(sources, most_expendable(sources)) end
elseif is_example and not source.wording then
  for _, trust in ipairs({'by_person', 'by_reference'}) do
    source[trust] = source[trust] or not sources[place].wording and sources[place][trust] or nil
  end
  sources[place] = source
end
save_sources(lesson, task, sources)
if is_edit and not source.wording then redis.call('ZADD', prefix .. 'edited', next_position(), lesson) end
if source.failure then redis.call('HSET', key, 'twin:' .. task, given.twin) end
if source.batch and #given.quotable > 0 then
  redis.call('SADD', prefix .. 'given:' .. source.batch, unpack(given.quotable))
end

return {
  place and 0 or 1,
  redis.call('ZCARD', prefix .. 'lessons') + redis.call('ZCARD', prefix .. 'examples'),
  redis.call('HGET', prefix .. 'settings', 'capacity'),
}
