-- Chooses between a worker's queues: the highest priority, then the one least in debt.
--include ranking

-- How many ms a queue may run past its rivals in one turn. Tiny jobs would cost a turn each.
local QUANTUM = 10

-- The worker's queues that have work. Idle ones are never looked at.
local function waiting_queues(request)
  local ready = redis.call('ZRANGE', KEY.ready, 0, -1, 'WITHSCORES')
  local fields, queues, debts = {}, {}, request.debts or {}
  for i = 1, #ready / 2 do fields[i] = 'queue:' .. ready[2 * i - 1] end
  for i, served in ipairs(call_many('HMGET', KEY.worker .. request.worker, fields)) do
    if served then -- a weight, or under strict order a position
      local name, priority = ready[2 * i - 1], tonumber(ready[2 * i])
      queues[#queues + 1] = {
        name = name,
        priority = string.format('%d', priority),
        rank = request.strict and -tonumber(served) or priority,
        weight = tonumber(served),
        debt = debts[name] or 0,
      }
    end
  end
  return queues
end

-- The position of the queue that goes next, and the debt of its nearest rival.
local function next_queue(queues)
  local best, rival
  for i, queue in ipairs(queues) do
    local leader = queues[best]
    if not leader or queue.rank > leader.rank then
      best, rival = i, math.huge
    elseif queue.rank == leader.rank then
      rival = math.min(rival, math.max(queue.debt, leader.debt))
      if queue.debt < leader.debt then best = i end
    end
  end
  return best, rival
end

-- Claims up to request.want jobs under consecutive tokens, from request.token on.
-- Returns {{lane, deposit, payload...}...}, and the debt of the queue that would go next.
local function claim_jobs(request)
  local claim = {
    key = KEY.claims .. request.worker,
    token = request.token,
    started = string.format('%d ', now()),
    groups = {},
  }
  local queues, stop = waiting_queues(request), request.token + request.want
  local position, rival = next_queue(queues)
  while position and claim.token < stop do
    local queue = queues[position]
    local budget = math.ceil((rival - queue.debt) * queue.weight) + QUANTUM
    local deposits, more = take(claim, queue.name .. '|' .. queue.priority, stop - claim.token, budget)
    queue.debt = queue.debt + deposits / queue.weight
    if not more then
      queue.priority = close_level(queue.name, queue.priority)
      if not queue.priority then
        table.remove(queues, position)
      elseif not request.strict then
        queue.rank = tonumber(queue.priority)
      end
    end
    position, rival = next_queue(queues)
  end
  return claim.groups, position and string.format('%.17g', queues[position].debt)
end
