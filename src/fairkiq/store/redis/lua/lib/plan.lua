-- Plans one turn of a level: how many jobs each of the lanes at its front is to give.
-- A lane's score is its virtual time: the milliseconds that it has been charged, over its weight.
-- That is its tenant's weight, divided among the tenant's queues. The lowest score goes next. A claim
-- is charged an estimated cost, which the worker corrects when it learns the job's real length.
--include queues
--include spare_slots

-- A visit costs more than a tiny job, so this many ms of them may come in a row:
local LANE_RUN = 10 -- from a lane
local QUEUE_TURN = 30 -- from a queue that has caught up with its rivals

-- The lanes at the front of the level, as many as it takes to fill `want` or the turn's budget. Each
-- has the most that its limits let it give. A few new lanes are on trial, and spend none of the budget,
-- or each would end the turn. The turn gets its `budget`, its `slow_room` and the level's `clock`.
local function front_lanes(claim, turn, want)
  local queue, level, spare, trials, any_rules = turn.queue.name, turn.queue.level, claim.spare, claim.trials, has_rules()
  local most = math.min(want, math.ceil(math.min(turn.lag, turn.time)) + QUEUE_TURN)
  if spare and spare.room <= 0 then most = most + spare.count end
  local ranked = redis.call('ZRANGE', KEY.ranking .. level, '0', string.format('%d', most - 1), 'WITHSCORES')
  local tenants, lanes, offered, spent = {}, {}, 0, 0
  turn.clock = tonumber(ranked[2])
  for i = 1, #ranked / 2 do tenants[i] = ranked[2 * i - 1] end
  local estimates, has_asked = call_many('HMGET', KEY.estimates .. level, tenants), not spare
  if any_rules then load_tenant_rules(tenants, queue) end
  for i, tenant in ipairs(tenants) do
    local score, estimate = tonumber(ranked[2 * i]), tonumber(estimates[i])
    local cost = estimate or SLOW
    local is_slow = spare and spare.is_slow and spare.is_slow[tenant .. '|' .. queue]
    if is_slow == nil then is_slow = cost >= SLOW end
    if is_slow and not has_asked then turn.slow_room, has_asked = room_for_slow_jobs(spare, tenants, want), true end
    if not is_slow or turn.slow_room ~= 0 or not spare.running[tenant] then
      local queues, is_on_trial = claim.is_contested and count_queues(claim, tenant) or 1, not estimate and trials > 0
      if is_on_trial then trials = trials - 1 end
      local lane = {
        tenant = tenant, score = score, next = score, cost = cost, queues = queues, count = 0, id = false,
        is_slow = is_slow, free = is_on_trial and cost or 0,
        run = cost < LANE_RUN and math.floor(LANE_RUN / cost) or 1,
        step = cost * queues / (any_rules and tenant_weight(tenant, queue) or 1),
        room = any_rules and tenant_room(tenant, queue, want) or want,
      }
      if claim.has_bulky and redis.call('SISMEMBER', KEY.bulky, tenant .. '|' .. level) == 1 then lane.room = math.min(lane.room, 1) end
      local offer = math.min(lane.run, lane.room)
      turn.budget = turn.budget or math.ceil(math.min(turn.lag * cost / lane.step, turn.time)) + QUEUE_TURN
      lanes[#lanes + 1], offered, spent = lane, offered + offer, spent + offer * cost - lane.free
      if offered >= want or spent >= turn.budget and lanes[2] then break end
    end
  end
  return lanes
end

-- Decides how many jobs each lane gives, as if none ran dry.
local function plan(lanes, turn, want, spare)
  local line, front, budget, slow_room = {unpack(lanes)}, 1, turn.budget, turn.slow_room
  while line[front] and want > 0 and budget > 0 do
    local lane = line[front]
    local count = math.min(line[front + 1] and lane.run or math.ceil(budget / lane.cost), want, lane.room - lane.count)
    if slow_room and lane.is_slow then
      local is_newcomer = lane.count == 0 and not spare.running[lane.tenant]
      count = math.min(count, math.max(slow_room, is_newcomer and 1 or 0))
      slow_room = slow_room - count
    end
    lane.count, lane.next = lane.count + count, lane.next + count * lane.step
    want, budget, front = want - count, budget - count * lane.cost + lane.free, front + 1
    lane.free = 0
    if count > 0 and lane.count < lane.room then
      local place = #line + 1 -- back into the line, which stays sorted
      while place > front and line[place - 1].next > lane.next do
        line[place], place = line[place - 1], place - 1
      end
      line[place] = lane
    end
  end
end
