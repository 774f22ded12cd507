-- Fills a worker's free slots, in turns. accounts.lua says which queue has the next turn, and
-- plan.lua which of its lanes give the jobs.
--include queues
--include ranking

local MAX_PARKED, MAX_BYTES = 300, 1000000 -- in one call; the worker comes straight back for more
local MAX_TURN = 64 -- jobs, whose size is not known until they have been read
local MAX_PASSED = 50 -- levels of one queue, in the search for a job that may have a spare slot

local function priority_below(queue)
  local below = string.format('(%d', queue.priority)
  return redis.call('ZRANGE', KEY.priorities .. queue.name, below, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]
end

-- Gives the queue one turn. Returns whether it is still a rival.
local function serve(claim, turn, want)
  local queue = turn.queue
  if has_rules() then
    local opens_at
    want, opens_at = queue_room(queue.name, want)
    claim.wake_at, queue.opens_at = math.min(claim.wake_at, opens_at or math.huge), opens_at
    if want == 0 then
      queue.rank = false
      return false
    end
  end
  local before = claim.token
  local level_is = take(claim, turn, want)
  if claim.index and claim.token > before then queue.was_served = true end
  local priority = level_is == 'empty' and close_level(queue.name, string.format('%d', queue.priority))
  if turn.advance and not priority then -- a lower priority does not pay for a higher one
    claim.last_vtime = queue.lead / queue.weight
    charge_turn(claim.rivals, turn)
  end
  if level_is == 'open' then return true end

  if level_is == 'passed' then claim.has_passed, queue.passed = true, (queue.passed or 0) + 1 end
  if queue.passed then priority = queue.passed < MAX_PASSED and priority_below(queue) end
  queue.priority = tonumber(priority or nil)
  queue.rank = queue.priority and (claim.strict and queue.rank or queue.priority)
  return false
end

local function take_turns(claim, queues, stop)
  while claim.rivals[1] and claim.token < stop and claim.parked < MAX_PARKED and claim.bytes < MAX_BYTES do
    local rivals = claim.rivals
    local turn = rivals[2] and next_turn(rivals) or {queue = rivals[1], lag = math.huge, time = math.huge}
    if not serve(claim, turn, math.min(stop - claim.token, MAX_TURN)) then
      for i = #rivals, 1, -1 do
        if rivals[i] == turn.queue then table.remove(rivals, i) end
      end
      if not rivals[1] then
        if claim.keeps_accounts then accrue_floors(queues, rivals) end
        find_rivals(claim, queues)
      end
    end
  end
end

-- Claims up to request.want jobs under consecutive tokens, from request.token on. Returns a claim:
--   reply       {lane, estimated cost, the tenant's queues, count, that many payloads, lane, ...}
--   wait        the ms until a rate limit may let a job through, if one may
--   cancels     the tokens of those jobs that have been cancelled, as text
--   accounts    the worker's accounts for the next call, if it needs any
--   is_full     whether the worker got all that it wanted
--   has_bodies  whether any of those jobs has a body
--   has_passed  whether it left jobs for want of a slot that is not spare
local function claim_jobs(request, accounts, index, corrections)
  local claim = {
    worker = request.worker, token = request.token, strict = request.strict,
    started = string.format('%.6f', now()), reply = {}, parked = 0, bytes = 0, wake_at = math.huge,
    has_bulky = has_rules() and redis.call('EXISTS', KEY.bulky) == 1,
    last_vtime = 0, cancels = '', trials = math.floor(request.want / 10),
    spare = request.slow_room and spare_slots(request.slow_room, request.running, request.is_slow),
    keeps_accounts = false, rivals = false, is_contested = false, is_full = false, wait = false, accounts = false,
  }
  if has_rules() then run_timers() end

  local queues, stop = load_queues(claim, request, accounts, index), request.token + request.want
  local is_alone = not claim.index and (#queues == 0 or #queues == 1 and queues[1].rank)
  claim.keeps_accounts = not (is_alone or claim.strict)
  if claim.keeps_accounts then load_accounts() end
  find_rivals(claim, queues)
  if claim.keeps_accounts and corrections then correct_accounts(queues, claim.rivals, corrections) end
  take_turns(claim, queues, stop)

  claim.is_full = claim.token == stop
  local has_more = claim.rivals[1] or claim.has_unseen or claim.resting and not claim.has_passed
  if not claim.is_full and has_more then
    claim.wake_at = 0
  elseif not claim.is_full and has_rules() then
    local timer = tonumber(redis.call('ZRANGE', KEY.timers, 0, 0, 'WITHSCORES')[2]) or math.huge
    claim.wake_at = math.min(claim.wake_at, timer)
  end
  claim.wait = claim.wake_at < math.huge and math.max(0, math.ceil((claim.wake_at - now()) * 1000))
  local closed, vtime, time = {}, 0, 0
  if claim.keeps_accounts then closed, vtime, time = close_accounts(queues, claim.rivals, claim.last_vtime) end
  if claim.index then rest_queues(claim, queues, closed, vtime, time) else claim.accounts = closed end
  return claim
end
