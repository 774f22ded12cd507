#!lua flags=allow-oom
-- Reads a tracked job's record. If the job has not ended, a listener hears when it does.
--
-- Request: jid, listener. Returns the record's fields and values.
local request = cjson.decode(ARGV[1])
local record = KEY.job .. request.jid
local place, waiters = unpack(redis.call('HMGET', record, 'place', 'waiters'))
if place and not string.find(waiters or '', request.listener, 1, true) then
  redis.call('HSET', record, 'waiters', (waiters or '') .. ' ' .. request.listener)
end
return redis.call('HGETALL', record)
