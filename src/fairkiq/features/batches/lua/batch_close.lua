#!lua flags=allow-oom
-- Ends a block of a batch. A second call changes nothing.
--
-- Request: batch, closes (let its callbacks come), aborted, parent (may be absent).
-- A batch joins its parent only now, so that one whose process dies holds up no other.
--include header

load_features()
local request = cjson.decode(ARGV[1])
local key = KEY.batch .. request.batch
redis.call('SET', KEY.sent .. request.batch, 1, 'PX', 1) -- so that WAIT covers a resend too
if not is_joinable(request.batch) then return 1 end
if request.aborted then redis.call('HSET', key, 'aborted', 1) end
if request.closes and redis.call('HSETNX', key, 'closed', 1) == 1 then
  if request.parent and is_joinable(request.parent) then
    add_member(request.parent, request.batch)
    redis.call('HSET', key, 'parent', request.parent)
    keep_batch(request.parent, redis.call('ZSCORE', KEY.batches, request.batch))
  end
  advance(request.batch)
end
return 1
