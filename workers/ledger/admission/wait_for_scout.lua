-- Gives up the window place of a task that resembles a scout, until that scout ends. Returns the steps
-- to publish, or nothing if the run must go on: no task waits twice, and only for a wave is a place left empty.
--include ledger/admission/prelude.lua
local batch, row, token, scout = unpack(ARGV)
local run, followers = run_of(batch, row), followers_key(batch)
if not holds(run, token) then return {} end

local window, total, admitted = unpack(redis.call('HMGET', batch_key(batch), 'window', 'total', 'admitted'))
local would_idle = admitted == total or redis.call('HLEN', followers) >= tonumber(window)
if would_idle and not uses_waves(batch) then return end
if redis.call('HSETNX', run.key, 'stepped_aside', 1) == 0 then return end

release(run)
clear_failures(run)
redis.call('HDEL', run.key, 'step')
redis.call('HSET', followers, row, scout)
return leave_window(run)
