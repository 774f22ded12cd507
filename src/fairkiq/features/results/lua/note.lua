#!lua flags=allow-oom
-- ARGV: a jid, a field and its value. Adds it to the job's record, if there is one.
local record = KEY.job .. ARGV[1]
return redis.call('EXISTS', record) == 1 and redis.call('HSET', record, ARGV[2], ARGV[3])
