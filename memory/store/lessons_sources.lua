-- For each id, that example's sources as a JSON list. They are stored as JSON, and each may hold a
-- long system message, so they are joined without being decoded.
local rows = {}
for i = 2, #ARGV do
  local tasks, stored = tasks_of(ARGV[i]), {}
  table.sort(tasks)
  for _, task in ipairs(tasks) do
    local first, later = unpack(redis.call('HMGET', key_of(ARGV[i]), 'source:' .. task, 'later:' .. task))
    table.insert(stored, later and first .. ',' .. string.sub(later, 2, -2) or first)
  end
  rows[i - 1] = '[' .. table.concat(stored, ',') .. ']'
end
return table.concat(rows, '\n')
