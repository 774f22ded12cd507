#!lua flags=allow-oom
-- Ends a worker's right to claim and to ack. Its claims stay where they are, for restore.lua.
--
-- Request: worker, day, if_expired (leave a lease alone that has been renewed meanwhile).
-- Returns {{token, payload}...} in the order claimed, or nil if there is nothing to do.
--include declared
--include counters

local request = cjson.decode(ARGV[1])
local expires = tonumber(redis.call('ZSCORE', KEY.leases, request.worker))
if not expires or (request.if_expired and expires > now()) then return nil end

flush_counters(request.worker, request.day)
local declared = redis.call('HGET', KEY.worker .. request.worker, 'declared') or '{}'
local process = KEY.process .. request.worker
forget_queue_index(request.worker)
redis.call('DEL', KEY.worker .. request.worker, process, process .. ':work', process .. ':workers')
redis.call('SREM', KEY.processes, request.worker)
redeclare(cjson.decode(declared), false)

local records, claims = redis.call('HGETALL', KEY.claims .. request.worker), {}
for i = 1, #records, 2 do
  local _, _, _, payload_at = read_claim(records[i + 1])
  claims[#claims + 1] = {tonumber(records[i]), string.sub(records[i + 1], payload_at)}
end
table.sort(claims, function(a, b) return a[1] < b[1] end)
return claims
