-- A page of the changes that a collection has not been given: see `Backlog` in index_log.py.
local index, collection, most, most_bare = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local given = tonumber(redis.call('HGET', prefix .. 'indexed', collection)) or 0
local stale, after = prefix .. 'stale:' .. index, '(' .. given

local logged = redis.call('ZRANGEBYSCORE', prefix .. 'log:' .. index, after, '+inf', 'WITHSCORES', 'LIMIT', 0, most)
local latest = latest_change(index)
local reached, kept, bare = math.max(given, latest), {}, {}
for i = 1, #logged, 2 do
  local entry = logged[i]
  if redis.call('HEXISTS', prefix .. 'vectors:' .. index, entry) == 1 then
    table.insert(kept, {entry, redis.call('HGET', prefix .. 'vectors:' .. index, entry)})
  else
    local lesson, source = string.match(entry, '(.+):(.+)')
    table.insert(bare, {entry, unpack(redis.call('HMGET', key_of(lesson), 'text', 'source:' .. source))})
  end
  if #bare == most_bare or i + 1 == 2 * most then
    reached = tonumber(logged[i + 1])
    break
  end
end
return {reached, latest, redis.call('ZRANGEBYSCORE', stale, after, reached), kept, bare}
