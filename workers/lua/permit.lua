-- Whether a step that is under way may make another model call.
local batch, row, token = unpack(ARGV)
pause_if_spent(batch)
return holds(run_of(batch, row), token) and state_of(batch) == 'running' and 1 or 0
