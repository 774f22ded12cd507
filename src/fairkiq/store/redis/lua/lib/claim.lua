-- Chooses between a worker's queues: the highest priority, then the lowest virtual time.
--include ranking

-- How many ms a queue may run past its rivals in one turn. Tiny jobs would cost a turn each.
local QUANTUM = 30
local MAX_PARKED = 300 -- in one call; the worker comes straight back for more

-- The worker's queues that have work. Idle ones are never looked at.
local function waiting_queues(request)
  local ready = redis.call('ZRANGE', KEY.ready, 0, -1, 'WITHSCORES')
  local fields, queues, vtimes = {}, {}, request.queue_vtimes or {}
  for i = 1, #ready / 2 do fields[i] = 'queue:' .. ready[2 * i - 1] end
  for i, served in ipairs(call_many('HMGET', KEY.worker .. request.worker, fields)) do
    if served then -- a weight, or under strict order a position
      local name, priority = ready[2 * i - 1], tonumber(ready[2 * i])
      queues[#queues + 1] = {
        name = name,
        priority = priority,
        rank = request.strict and -tonumber(served) or priority,
        weight = tonumber(served),
        vtime = vtimes[name] or 0,
      }
    end
  end
  return queues
end

-- The position of the queue that goes next, and the virtual time of its nearest rival.
local function next_queue(queues)
  local best, leader, rival
  for i = 1, #queues do
    local queue = queues[i]
    if not leader or queue.rank > leader.rank then
      best, leader, rival = i, queue, math.huge
    elseif queue.rank == leader.rank and queue.vtime < rival then
      rival = queue.vtime
      if rival < leader.vtime then best, leader, rival = i, queue, leader.vtime end
    end
  end
  return best, rival
end

-- Gives the queue one turn. Returns whether it can have another.
local function serve(claim, queue, want, budget)
  if has_rules() then
    local opens_at
    want, opens_at = queue_room(queue.name, want)
    claim.wake_at = math.min(claim.wake_at, opens_at or math.huge)
    if want == 0 then return false end
  end
  local priority = string.format('%d', queue.priority)
  local costs, more = take(claim, queue.name, queue.name .. '|' .. priority, want, budget)
  if costs > 0 then claim.last_vtime = queue.vtime end
  queue.vtime = queue.vtime + costs / queue.weight
  if more then return true end
  queue.priority = tonumber((close_level(queue.name, priority)))
  if not claim.strict then queue.rank = queue.priority end
  return queue.priority ~= nil
end

-- Claims up to request.want jobs under consecutive tokens, from request.token on.
-- Returns the reply, whether the worker got all that it wanted, and the tokens of those jobs that
-- have been cancelled. The reply is
--   {lane, estimated cost, count, that many payloads, lane, ...},
--   the virtual time to count from: of the queue that would go next, else of the last one
--     served; false if no job waits anywhere,
--   whether a queue is waiting for this worker,
--   the ms until a rate limit may let a job through, if one may.
local function claim_jobs(request)
  local claim = {
    worker = request.worker, token = request.token, strict = request.strict,
    started = string.format('%.6f', now()), reply = {}, parked = 0, wake_at = math.huge,
    last_vtime = 0, cancels = '', spare = math.floor(request.want / 10),
  }
  if has_rules() then run_timers() end

  local queues, stop = waiting_queues(request), request.token + request.want
  local position, rival = next_queue(queues)
  while position and claim.token < stop and claim.parked < MAX_PARKED do
    local queue = queues[position]
    local budget = math.ceil((rival - queue.vtime) * queue.weight) + QUANTUM
    if not serve(claim, queue, stop - claim.token, budget) then table.remove(queues, position) end
    position, rival = next_queue(queues)
  end

  local filled = claim.token == stop
  if has_rules() and not filled then
    local timer = tonumber(redis.call('ZRANGE', KEY.timers, 0, 0, 'WITHSCORES')[2]) or math.huge
    claim.wake_at = position and 0 or math.min(claim.wake_at, timer)
  end
  local clock = position and queues[position].vtime or redis.call('EXISTS', KEY.lanes) == 1 and claim.last_vtime
  local wait = claim.wake_at < math.huge and math.max(0, math.ceil((claim.wake_at - now()) * 1000))
  return {claim.reply, clock and string.format('%.17g', clock), position and 1 or 0, wait}, filled, claim.cancels
end
