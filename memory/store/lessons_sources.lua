-- For each id, the fields that hold that example's sources, as a JSON list of names and values.
local rows = {}
for i = 2, #ARGV do
  local stored, fields = redis.call('HGETALL', key_of(ARGV[i])), {}
  for at = 1, #stored, 2 do
    if string.find(stored[at], ':', 1, true) then table.insert(fields, {stored[at], stored[at + 1]}) end
  end
  rows[i - 1] = cjson.encode(fields)
end
return table.concat(rows, '\n')
