-- For each id, and each of that example's tasks, its first source and its later ones as stored.
-- Each may hold a long system message, which Lua would copy and hash again to join them.
local rows = {}
for i = 2, #ARGV do
  local tasks, stored = tasks_of(ARGV[i]), {}
  table.sort(tasks)
  for _, task in ipairs(tasks) do
    table.insert(stored, redis.call('HMGET', key_of(ARGV[i]), 'source:' .. task, 'later:' .. task))
  end
  rows[i - 1] = stored
end
return rows
