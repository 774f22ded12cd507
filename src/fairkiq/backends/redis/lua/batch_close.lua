#!lua flags=allow-oom
-- Lets a batch's callbacks come. A second call changes nothing.
--
-- Request: batch, aborted.
--include ties

load_ties()
local request = cjson.decode(ARGV[1])
local key = KEY.batch .. request.batch
if is_joinable(request.batch) and redis.call('HSETNX', key, 'closed', 1) == 1 then
  if request.aborted then redis.call('HSET', key, 'aborted', 1) end
  advance(request.batch)
end
return 1
