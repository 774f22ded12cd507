#!lua flags=no-writes
-- ARGV: a batch. Returns its fields as JSON, with the size of each stage; nil if there is none.
--include header

load_features()
local key, status = KEY.batch .. ARGV[1], {}
if redis.call('EXISTS', key) == 0 then return nil end
local names = {'description', 'created_at', 'total', 'succeeded', 'cancelled', 'closed', 'aborted', 'complete'}
for i, value in ipairs(redis.call('HMGET', key, unpack(names))) do status[names[i]] = value or nil end
for _, stage in ipairs({'unrun', 'retrying', 'dead'}) do status[stage] = redis.call('SCARD', members(ARGV[1], stage)) end
status.dead = status.dead + (redis.call('HGET', key, 'gone') or 0)
return cjson.encode(status)
