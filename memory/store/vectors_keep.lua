-- Keeps the vectors of entries as they were at a position of the log. After the capacity come entry,
-- vector, entry, vector, ... An entry that has since been removed or changed keeps none.
local index, position, embedder, default_capacity = unpack(ARGV, 2, 5)
local key, settings = prefix .. 'vectors:' .. index, prefix .. 'settings'
redis.call('HSETNX', settings, 'embedder', embedder)
if redis.call('HGET', settings, 'embedder') ~= embedder or not has_room_to_spare() then return end

local capacity = tonumber(redis.call('HGET', settings, 'capacity') or default_capacity)
for i = 6, #ARGV, 2 do
  local logged = tonumber(redis.call('ZSCORE', prefix .. 'log:' .. index, ARGV[i]))
  if logged and logged <= tonumber(position) and redis.call('HLEN', key) < capacity then
    redis.call('HSET', key, ARGV[i], ARGV[i + 1])
  end
end
