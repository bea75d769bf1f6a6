-- The namespace's embedder, this index's size, the position of its latest change, and how far into
-- the log the collection is.
local index, collection = unpack(ARGV, 2)
return {
  redis.call('HGET', prefix .. 'settings', 'embedder'),
  redis.call('ZCARD', prefix .. 'log:' .. index),
  latest_change(index),
  tonumber(redis.call('HGET', prefix .. 'indexed', collection)) or 0,
}
