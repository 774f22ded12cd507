#!lua flags=no-writes
-- ARGV: a job's name, then keys. Returns its figures in each, or nil.
local figures = {}
for i = 2, #ARGV do figures[i - 1] = redis.call('HGET', ARGV[i], ARGV[1]) end
return figures
