#!lua flags=allow-oom
-- Acks what a worker has finished, and claims jobs for its free slots.
--
-- Request:
--   worker, number     a number that is not new marks a resend, which gets the same jobs again
--   done               tokens of jobs with no header that have ended
--   moves, dead        see lib/ack.lua and lib/dead.lua
--   processed, failed  the worker's totals
--   charges            see lib/charges.lua
--   want, token, queue_vtimes, strict   see lib/claim.lua
--   notified           the queue whose notification woke this worker
--   still_claimed      every token that the worker still has, if it has been asked for them
-- Returns the tokens of cancelled jobs, as text, and then the reply of claim_jobs; nil if the
-- lease is gone; or 0 to ask for `still_claimed`, when a failover has undone earlier round trips.
--include ack
--include claim
--include charges

local request = cjson.decode(ARGV[1])
local worker = KEY.worker .. request.worker
local state = redis.call('HMGET', worker, 'exchange', 'expires', 'cancels')
if not state[1] then return nil end

if request.number <= tonumber(state[1]) then
  local again = {}
  for token = request.token, request.token + request.want - 1 do
    local record = redis.call('HGET', KEY.claims .. request.worker, token)
    if not record then break end
    local _, cost, lane, payload_at = read_claim(record)
    for _, item in ipairs({lane, cost, 1, string.sub(record, payload_at)}) do
      again[#again + 1] = item
    end
  end
  return {redis.call('HGET', worker, 'told') or '', again}
end

if request.number > state[1] + 1 and not request.still_claimed then return 0 end

unclaim(request.worker, request.done)
if request.moves then move_jobs(request) end
if request.still_claimed then return_all_but(request.worker, request.still_claimed) end
redis.call('HSET', worker, 'exchange', request.number, 'processed', request.processed, 'failed', request.failed)
if request.charges then charge(request.charges) end

-- Even for a full worker, whose virtual times must be measured against who waits now.
local reply, filled, cancels = {{}}, false, ''
if tonumber(state[2]) > now() then
  reply, filled, cancels = claim_jobs(request)
end
cancels = (state[3] or '') .. cancels
if cancels ~= '' then redis.call('HSET', worker, 'told', cancels, 'cancels', '') end

-- A worker with slots to spare has taken all that can run. A full one notifies another.
if filled then
  if request.notified then freed_queues[request.notified] = true end
  for queue in pairs(freed_queues) do
    if redis.call('ZSCORE', KEY.ready, queue) then notify(queue) end
  end
end
return {cancels, unpack(reply)}
