-- Keeps a step's request for a wave, and gives up the step's lease and its place in the window.
-- After the `condition` come entries for the journal. Returns the steps to publish in its place.
--include ledger/admission/prelude.lua
local batch, row, token, ticket, request, condition = unpack(ARGV)
local run = run_of(batch, row)
if not holds(run, token) then return {} end

if #ARGV > 6 then redis.call('HSET', run.journal, unpack(ARGV, 7)) end
redis.call('HSET', batch_key(batch, 'parked'), row, ticket)
-- A request that may quote deleted text is left out, and the wave step has it made afresh.
if is_met(cjson.decode(condition)) then redis.call('HSET', batch_key(batch, 'requests'), row, request) end
redis.call('HINCRBY', wave_run(batch).key, 'parked_bytes', #request)
release(run)
-- The wait for a wave is no part of an outage.
if redis.call('HEXISTS', run.key, 'failures') == 1 then redis.call('HDEL', batch_key(batch), 'trouble') end
clear_failures(run)
redis.call('HDEL', run.key, 'strikes')

-- A scout leads until it is retried. By then it has taught what its first trial could.
local trial = tonumber(string.match(redis.call('HGET', run.key, 'step'), '%d+$'))
return leave_window(run, trial == 1)
