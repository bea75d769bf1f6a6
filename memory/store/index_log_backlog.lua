-- A page of the changes that a collection has not been given. After the bounds come the entries whose
-- vectors the caller has. `Backlog` in index_log.py describes what it returns.
local index, collection, most, most_bare = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local given = tonumber(redis.call('HGET', prefix .. 'indexed', collection)) or 0
local stale, after, has = prefix .. 'stale:' .. index, '(' .. given, {}
for i = 6, #ARGV do has[ARGV[i]] = true end

local logged = redis.call('ZRANGEBYSCORE', prefix .. 'log:' .. index, after, '+inf', 'WITHSCORES', 'LIMIT', 0, most)
local latest = latest_change(index)
local reached, known, kept, bare = math.max(given, latest), {}, {}, {}
for i = 1, #logged, 2 do
  local entry = logged[i]
  -- One that has ever been removed may have come back with another text.
  if has[entry] and not redis.call('ZSCORE', stale, entry) then
    table.insert(known, entry)
  elseif redis.call('HEXISTS', prefix .. 'vectors:' .. index, entry) == 1 then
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
return {given, reached, latest, redis.call('ZRANGEBYSCORE', stale, after, reached), known, kept, bare}
