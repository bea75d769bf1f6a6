-- The next few tasks that will be admitted within a window's time. Each is given out only once.
local batch, most, furthest = unpack(ARGV)
local key = batch_key(batch)
if state_of(batch) ~= 'running' then return {} end

local window, total, admitted, stride, given = unpack(redis.call(
  'HMGET', key, 'window', 'total', 'admitted', 'stride', 'looked_ahead'))
local first = math.max(admitted, given or 0)
local last = math.min(first + most, admitted + math.min(window, furthest), total) - 1
local tasks = {}
for place = first, last do
  table.insert(tasks, redis.call('HGET', batch_key(batch, 'tasks'), place * stride % total))
end
if #tasks > 0 then redis.call('HSET', key, 'looked_ahead', last + 1) end
return tasks
