-- Shared by every script. docs/design.md describes the keys. Times are Redis's own, in ms.

local DUE = 'reflexq:due'        -- every active run, by when it next needs looking at
local SERVED = 'reflexq:served'  -- per queue, when the last message taken from it was published
local PATIENCE = 5000            -- how long a published step is left alone

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function batch_key(batch, part)
  return 'reflexq:batch:' .. batch .. (part and ':' .. part or '')
end

local function run_of(batch, row)
  local key = batch_key(batch, 'run:' .. row)
  return {batch = batch, row = row, name = batch .. ':' .. row, key = key, journal = key .. ':journal'}
end

local function queue_of(step)
  return 'reflexq.' .. string.match(step, '^[^:]+')
end

local function state_of(batch)
  return redis.call('HGET', batch_key(batch), 'state')
end

local function pause(batch, reason, cause)
  if state_of(batch) == 'running' then
    redis.call('HSET', batch_key(batch), 'state', 'paused', 'reason', reason, 'cause', cause)
  end
end

-- The fence: a worker that lost its lease can change nothing, however late it wakes up.
local function holds(run, token)
  return redis.call('HGET', run.key, 'holder') == token
end

local function is_leased(run)
  return (tonumber(redis.call('ZSCORE', batch_key(run.batch, 'leases'), run.row)) or 0) > now
end

local function lease(run, token, duration)
  redis.call('HSET', run.key, 'holder', token)
  redis.call('HDEL', run.key, 'queued')
  redis.call('ZADD', batch_key(run.batch, 'leases'), now + duration, run.row)
  redis.call('ZADD', DUE, now + duration, run.name)
end

local function release(run)
  redis.call('HDEL', run.key, 'holder', 'queued')
  redis.call('ZREM', batch_key(run.batch, 'leases'), run.row)
  redis.call('ZREM', DUE, run.name)
end

-- Any worker will publish the run's step once this time has come.
local function publish_at(run, time)
  redis.call('ZADD', DUE, time, run.name)
end

-- The caller is about to publish the run's step. If it never does, due.lua will notice.
local function publishing(run)
  redis.call('HSET', run.key, 'queued', now)
  publish_at(run, now + PATIENCE)
end

local function pause_if_spent(batch)
  local budget, input, output =
    unpack(redis.call('HMGET', batch_key(batch), 'budget', 'input_tokens', 'output_tokens'))
  local spent = (input or 0) + (output or 0)
  if tonumber(budget) and spent >= tonumber(budget) then
    pause(batch, string.format(
      'It has used %d tokens, and its budget is %d. Raise --max-batch-tokens.', spent, budget), 'budget')
  end
end

local function forget_failures(run)
  redis.call('HDEL', run.key, 'failures', 'failing_since', 'not_before')
end

-- A row that has stepped aside comes back once its scout has ended, or if nothing else is left.
local function returning_row(batch, fresh_rows_remain)
  local key = batch_key(batch, 'aside')
  local aside = redis.call('HGETALL', key)
  for i = 1, #aside, 2 do
    if not fresh_rows_remain or redis.call('HEXISTS', batch_key(batch, 'scouts'), aside[i + 1]) == 0 then
      redis.call('HDEL', key, aside[i])
      return aside[i]
    end
  end
end

-- Starts tasks until the batch's window is full, and returns their runs.
local function admit(batch)
  local key, active = batch_key(batch), batch_key(batch, 'active')
  local state, window, total, admitted, stride, step =
    unpack(redis.call('HMGET', key, 'state', 'window', 'total', 'admitted', 'stride', 'first_step'))
  local runs = {}
  if state ~= 'running' then return runs end
  admitted, total = tonumber(admitted), tonumber(total)
  for _ = 1, window - redis.call('SCARD', active) do
    local row = redis.call('LPOP', batch_key(batch, 'crowded-out'))
      or returning_row(batch, admitted < total)
    if not row then
      if admitted == total then break end
      row, admitted = admitted * stride % total, admitted + 1
    end
    local run = run_of(batch, row)
    redis.call('HSETNX', run.key, 'step', step)
    redis.call('SADD', active, row)
    table.insert(runs, run)
  end
  redis.call('HSET', key, 'admitted', admitted)
  return runs
end

local function addressed(run)
  return {run.batch, tonumber(run.row), redis.call('HGET', run.key, 'step')}
end

-- Gives the run's place in the window to another, whose step the caller must publish.
local function make_way(run)
  redis.call('SREM', batch_key(run.batch, 'active'), run.row)
  redis.call('HDEL', batch_key(run.batch, 'scouts'), run.row)
  local steps = {}
  for i, admitted in ipairs(admit(run.batch)) do
    publishing(admitted)
    steps[i] = addressed(admitted)
  end
  return steps
end

-- Takes a run from the gate to the front of those that wait for a place in the window.
local function wake(run)
  if redis.call('ZREM', batch_key(run.batch, 'waiting'), run.row) == 0 then return false end
  release(run)
  redis.call('LPUSH', batch_key(run.batch, 'crowded-out'), run.row)
  for _, admitted in ipairs(admit(run.batch)) do publish_at(admitted, now) end
  return true
end
