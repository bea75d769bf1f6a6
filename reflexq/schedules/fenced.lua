-- Runs one command, if the lease is still the caller's.
if redis.call('HGET', ARGV[1], 'token') ~= ARGV[2] then return 0 end
redis.call(unpack(ARGV, 3))
return 1
