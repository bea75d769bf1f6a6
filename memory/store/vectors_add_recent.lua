-- Adds to the recent vectors, of which the oldest give way. After the bounds come name, vector, ...
local fence, most, seconds = unpack(ARGV, 2, 4)
if is_fenced_out(fence) or not has_room_to_spare() then return end

local vectors, order = prefix .. 'recent', prefix .. 'recent:order'
for i = 5, #ARGV, 2 do
  if redis.call('HSET', vectors, ARGV[i], ARGV[i + 1]) == 1 and redis.call('RPUSH', order, ARGV[i]) > tonumber(most) then
    redis.call('HDEL', vectors, redis.call('LPOP', order))
  end
end
for _, key in ipairs({vectors, order}) do redis.call('EXPIRE', key, seconds) end
