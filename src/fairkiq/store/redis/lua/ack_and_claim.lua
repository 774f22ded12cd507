#!lua flags=allow-oom
-- Acks what a worker has finished, and claims jobs for its free slots.
--
-- Request:
--   worker, number     a number that is not new marks a resend, which gets the same jobs again
--   done               tokens of jobs with no header that have ended
--   moves, dead        see lib/ack.lua and lib/dead.lua
--   processed, failed  the worker's totals
--   charges            see lib/charges.lua
--   want, token        see lib/claim.lua
--   strict, slow       see lib/queues.lua
--   slow_room, running, is_slow   see lib/spare_slots.lua
--   notified, hops     the queue whose notification woke this worker, and how many have had it
--   still_claimed      every token that the worker still has, if it has been asked for them
-- Returns the `cancels`, `reply`, `wait` and `has_bodies` of lib/claim.lua; nil if the lease is gone;
-- or 0 to ask for `still_claimed`, when a failover has undone earlier round trips.
--include claim_records
--include claim

local MAX_HOPS = 8

local request = cjson.decode(ARGV[1])
local worker = KEY.worker .. request.worker
local state = redis.call('HMGET', worker, 'exchange', 'expires', 'cancels', 'accounts', 'index')
if not state[1] then return nil end

if request.number <= tonumber(state[1]) then
  local again = {}
  for token = request.token, request.token + request.want - 1 do
    local record = redis.call('HGET', KEY.claims .. request.worker, token)
    if not record then break end
    local _, cost, lane, payload_at = read_claim(record)
    for _, item in ipairs({lane, cost, 1, 1, string.sub(record, payload_at)}) do
      again[#again + 1] = item
    end
  end
  return {redis.call('HGET', worker, 'told') or '', again, false, true}
end

if request.number > state[1] + 1 and not request.still_claimed then return 0 end

unclaim(request.worker, request.done)
if request.moves or request.still_claimed then -- Lua makes functions anew in each call, so only if needed
  --include ack
  if request.moves then move_jobs(request) end
  if request.still_claimed then return_all_but(request.worker, request.still_claimed) end
end
redis.call('HSET', worker, 'exchange', string.format('%d', request.number), 'processed', request.processed, 'failed', request.failed)
local accounts = state[4] and cmsgpack.unpack(state[4]) or {}
local corrections
if request.charges then
  --include charges
  corrections = charge(request.charges, accounts)
end

-- Even for a full worker, whose accounts must be measured against who waits now.
local claim = tonumber(state[2]) > now() and claim_jobs(request, accounts, state[5], corrections) or {reply = {}, cancels = ''}
if claim.accounts and next(claim.accounts) then
  redis.call('HSET', worker, 'accounts', cmsgpack.pack(claim.accounts))
elseif state[4] then
  redis.call('HDEL', worker, 'accounts')
end
local cancels = (state[3] or '') .. claim.cancels
if cancels ~= '' then redis.call('HSET', worker, 'told', cancels, 'cancels', '') end

-- A worker that has left jobs behind notifies another. Those that have only spare slots would do so
-- for ever, so their hops are counted.
local hops = claim.has_passed and not claim.reply[1] and request.hops or 0
if claim.is_full or claim.has_passed and hops < math.min(MAX_HOPS, redis.call('ZCARD', KEY.leases)) then
  if request.notified then freed_queues[request.notified] = true end
  for queue in pairs(freed_queues) do
    if redis.call('ZSCORE', KEY.ready, queue) then notify(queue, hops + 1) end
  end
end
return {cancels, claim.reply, claim.wait or false, claim.has_bodies or false}
