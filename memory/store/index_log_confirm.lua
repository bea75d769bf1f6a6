-- For each entry that Chroma gave: false if the index does not have it, else the twin id of the task
-- that taught it, or nothing if none did. Version 0.1 stored no twin ids, so there it is `=TASK`.
local index, found = ARGV[2], {}
for i = 3, #ARGV do
  local lesson, task = string.match(ARGV[i], '(.+):(.+)')
  local twin = redis.call('ZSCORE', prefix .. 'log:' .. index, ARGV[i]) and ''
  if twin and index ~= 'examples' then
    twin = redis.call('HGET', key_of(lesson), 'twin:' .. task)
    local source = not twin and sources_of(lesson, task)[1]
    twin = twin or source.failure and '=' .. source.task or ''
  end
  found[i - 2] = twin
end
return found
