-- Records how far into the log a collection is, unless another run of Redis served that log.
local collection, position, run = unpack(ARGV, 2)
if run == run_id() then
  redis.call('HSET', prefix .. 'indexed', collection, position)
else
  redis.call('HDEL', prefix .. 'reconciled', collection)
end
