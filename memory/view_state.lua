-- The namespace's embedder, and whether this view has any entries.
local prefix, view = unpack(ARGV)
return {redis.call('HGET', prefix .. 'settings', 'embedder'), redis.call('EXISTS', prefix .. 'log:' .. view)}
