-- Takes one source from a lesson. Returns 0, and leaves it, if it is the lesson's only one.
local prefix, lesson, source = unpack(ARGV)
local key, entry = prefix .. 'lesson:' .. lesson, lesson .. ':' .. source
if redis.call('HEXISTS', key, 'source:' .. source) == 0 then return 1 end

-- A lesson has a dozen fields besides its sources, which can be too many to list each time.
if redis.call('HLEN', key) < 64 then
  local sources = 0
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.match(field, '^source:') then sources = sources + 1 end
  end
  if sources == 1 then return 0 end
end

redis.call('HDEL', key, 'source:' .. source)
unlog(prefix, entry)
return 1
