-- Deletes a batch that has ended, if its `mark` is as the caller saw it. Returns 0 if it is not so.
local batch, mark = unpack(ARGV)
local key, state = batch_key(batch), state_of(batch)
if not state then return 1 end
if redis.call('HGET', key, 'ended') ~= mark then return 0 end

for _, row in ipairs(unfinished_rows(batch)) do
  local run = run_of(batch, row)
  release(run)
  redis.call('DEL', run.key, run.journal, run.key .. ':parked')
end
for _, part in ipairs({
  'tasks', 'ids', 'outcomes', 'finished', 'reopened', 'files', 'errors', 'active', 'leases',
  'crowded-out', 'rechecks', 'waiting', 'aside', 'scouts', 'texts', 'marks',
}) do
  redis.call('UNLINK', batch_key(batch, part))
end
redis.call('DEL', key)
redis.call('ZREM', 'reflexq:batches', batch)
return 1
