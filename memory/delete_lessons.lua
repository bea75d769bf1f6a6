-- Deletes the lessons with these ids, and marks their entries for removal from Chroma.
local prefix = ARGV[1]

for i = 2, #ARGV do
  local lesson, key = ARGV[i], prefix .. 'lesson:' .. ARGV[i]
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local source = string.match(field, '^source:(.+)')
    if source then unlog(prefix, lesson .. ':' .. source) end
  end
  redis.call('DEL', key)
  redis.call('SREM', prefix .. 'pinned', lesson)
  redis.call('SREM', prefix .. 'principles', lesson)
  redis.call('ZREM', prefix .. 'lessons', lesson)
  redis.call('ZREM', prefix .. 'examples', lesson)
end
