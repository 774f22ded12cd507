#!lua
-- Makes a batch, unless this is a resend.
--
-- Request: batch, description, tenants, parent (may be absent), events. Then a callback for each event.
-- Returns nil if the parent takes no more members.
--include header

load_features()
local request = cjson.decode(ARGV[1])
local key = KEY.batch .. request.batch
redis.call('SET', KEY.sent .. request.batch, 1, 'PX', 1) -- so that WAIT covers a resend too
if redis.call('EXISTS', key) == 1 then return 1 end
if request.parent and not is_joinable(request.parent) then return nil end
redis.call('HSET', key, 'total', 0, 'description', request.description, 'created_at', score_of(now()))
for i, event in ipairs(request.events) do redis.call('HSET', key, event, ARGV[i + 1]) end
redis.call('HSET', key, 'tenants', request.tenants)
set_batch_owners(request.batch, math.huge)
redis.call('ZADD', KEY.batches, now(), request.batch)
return 1
