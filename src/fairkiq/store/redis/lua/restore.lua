#!lua flags=allow-oom
-- Puts a fenced worker's jobs back at the front of their lanes, and forgets the worker.
--
-- Request: worker, moves. Then the payloads; see lib/ack.lua.
-- Returns how many went back.
--include ack

local request = cjson.decode(ARGV[1])
local moved = move_jobs(request, true)
if redis.call('EXISTS', KEY.claims .. request.worker) == 0 then
  redis.call('ZREM', KEY.leases, request.worker)
  if redis.call('EXISTS', KEY.leases) == 0 then redis.call('DEL', KEY.steady) end
end
return moved
