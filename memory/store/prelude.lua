-- Comes before every script. The first argument of each is the prefix of the namespace's keys.
local prefix = ARGV[1]
local INDEXES = {'tasks', 'failures', 'examples'}

-- A full Redis refuses a script only at its first write, and never refuses a deletion. After this,
-- a lesson that has been paid for can always be kept.
redis.call('DEL', 'reflexq:nothing')

local function next_position()
  return redis.call('INCR', prefix .. 'clock')
end

local function key_of(lesson)
  return prefix .. 'lesson:' .. lesson
end

local function is_retired(lesson)
  local state = redis.call('HGET', key_of(lesson), 'state')
  return state == 'retired' or state == 'harmful'
end

-- Entries. Chroma holds those in log:INDEX, and drops those in stale:INDEX. A retired lesson's
-- entries wait in reserve:INDEX, in case it is restored. Only an entry in the log has a kept vector.

local function add_entry(index, entry, retired)
  redis.call('ZADD', prefix .. (retired and 'reserve:' or 'log:') .. index, next_position(), entry)
end

-- Returns whether the index had the entry.
local function remove_entry(index, entry)
  if redis.call('ZREM', prefix .. 'log:' .. index, entry) == 1 then
    redis.call('ZADD', prefix .. 'stale:' .. index, next_position(), entry)
    redis.call('HDEL', prefix .. 'vectors:' .. index, entry)
    return true
  end
  return redis.call('ZREM', prefix .. 'reserve:' .. index, entry) == 1
end

local function latest_change(index)
  local function last(log) return redis.call('ZREVRANGE', prefix .. log .. index, 0, 0, 'WITHSCORES')[2] or 0 end
  return math.max(last('log:'), last('stale:'))
end

-- Has the vectors of a task's entries made again, or put in reserve.
local function reindex(lesson, task)
  local entry, retired = lesson .. ':' .. task, is_retired(lesson)
  for _, index in ipairs(INDEXES) do
    if remove_entry(index, entry) then add_entry(index, entry, retired) end
  end
end

-- Sources. A lesson has one for each task and origin. A task's first is the one that is indexed.

local function tasks_of(lesson)
  local tasks = {}
  for _, field in ipairs(redis.call('HKEYS', key_of(lesson))) do
    tasks[#tasks + 1] = string.match(field, '^source:(.+)')
  end
  return tasks
end

local function sources_of(lesson, task)
  local first, later = unpack(redis.call('HMGET', key_of(lesson), 'source:' .. task, 'later:' .. task))
  local sources = cjson.decode(later or '[]')
  if first then table.insert(sources, 1, cjson.decode(first)) end
  return sources
end

local BY_HAND = 'by hand'

local function origin_of(source)
  return source.batch or source.teaching or source.by_person and BY_HAND or ''
end

-- A person's answer outranks a reference, and a reference a model's answer.
local function rank(source)
  return source.by_person and 2 or source.by_reference and 1 or 0
end

local function save_sources(lesson, task, sources)
  local key, entry = key_of(lesson), lesson .. ':' .. task
  redis.call('HDEL', key, 'later:' .. task)
  if #sources == 0 then
    redis.call('HDEL', key, 'source:' .. task, 'twin:' .. task)
    redis.call('SREM', prefix .. 'long', entry)
    for _, index in ipairs(INDEXES) do remove_entry(index, entry) end
    return
  end
  redis.call('HSET', key, 'source:' .. task, cjson.encode(sources[1]))
  if #sources > 1 then redis.call('HSET', key, 'later:' .. task, cjson.encode({unpack(sources, 2)})) end
end

-- Returns the old text. Prompts may quote it, so its hash is kept for the lesson's deletion.
local function replace(lesson, field, text)
  local old = redis.call('HGET', key_of(lesson), field)
  if old and old ~= text then redis.call('SADD', prefix .. 'former:' .. lesson, redis.sha1hex(old)) end
  redis.call('HSET', key_of(lesson), field, text)
  return old
end

-- Changes a lesson's text. Each source keeps the wording that it gave.
local function reword(lesson, text)
  local old = replace(lesson, 'text', text)
  for _, task in ipairs(tasks_of(lesson)) do
    local sources = sources_of(lesson, task)
    for _, source in ipairs(sources) do
      local wording = source.wording or old
      source.wording = wording ~= text and wording or nil
    end
    save_sources(lesson, task, sources)
  end
end

local function clear_suspicion(example)
  redis.call('ZREM', prefix .. 'suspects', example)
  redis.call('HDEL', prefix .. 'rivals', example)
end

-- What was known of an example's old answer says nothing of the new.
local function change_answer(example, answer, question)
  reword(example, answer)
  replace(example, 'question', question)
  for _, count in ipairs({'shown', 'passed', 'matched', 'matched_passed', 'withheld', 'withheld_passed', 'fixes'}) do
    redis.call('HSET', key_of(example), count, 0)
  end
  clear_suspicion(example)
  redis.call('SREM', prefix .. 'dismissed', example)
  redis.call('ZREM', prefix .. 'edited', example)
  redis.call('SADD', prefix .. 'uncompared', example)
end

local function delete(lesson)
  for _, task in ipairs(tasks_of(lesson)) do save_sources(lesson, task, {}) end
  redis.call('DEL', key_of(lesson), prefix .. 'former:' .. lesson, prefix .. 'shown:' .. lesson)
  for _, set in ipairs({'pinned', 'principles', 'dismissed', 'uncompared'}) do redis.call('SREM', prefix .. set, lesson) end
  for _, set in ipairs({'lessons', 'examples', 'edited'}) do redis.call('ZREM', prefix .. set, lesson) end
  clear_suspicion(lesson)
end

-- Differs after each restart and failover, either of which may have taken Redis back in time.
local function run_id()
  local info = redis.pcall('INFO', 'server')
  return string.match(type(info) == 'string' and info or '', 'run_id:(%x+)') or ''
end

-- Vectors only save time, so they leave half of a Redis that has a limit to what cannot be made again.
local function has_room_to_spare()
  local info = redis.pcall('INFO', 'memory')
  local used, limit = string.match(type(info) == 'string' and info or '', 'used_memory:(%d+).-\nmaxmemory:(%d+)')
  return not limit or limit == '0' or 2 * used < tonumber(limit)
end

-- A fence is a list of conditions: a hash, its field, a value, and whether the field must have it.
local function is_fenced_out(fence)
  for _, condition in ipairs(cjson.decode(fence)) do
    local hash, field, value, must_have = unpack(condition)
    if (redis.call('HGET', hash, field) == value) ~= must_have then return true end
  end
  return false
end
