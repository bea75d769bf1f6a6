-- See `IndexState` in index_log.py.
local index, collection = unpack(ARGV, 2)
return {
  redis.call('HGET', prefix .. 'settings', 'embedder'),
  redis.call('ZCARD', prefix .. 'log:' .. index),
  latest_change(index),
  tonumber(redis.call('HGET', prefix .. 'indexed', collection)) or 0,
  run_id(),
  redis.call('HGET', prefix .. 'reconciled', collection),
}
