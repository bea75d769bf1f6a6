-- Notes the texts whose quotations are to be erased. A script, so that a full Redis takes it.
for i = 2, #ARGV do redis.call('SADD', prefix .. 'unerased', ARGV[i]) end
