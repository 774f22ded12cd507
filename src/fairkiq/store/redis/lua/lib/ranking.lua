-- Shares one level's worker time between its tenants.
-- A lane's score is its virtual time: the milliseconds that it has been charged, over its weight.
-- The lowest goes next. A claim is charged an estimated cost, which the worker corrects when it
-- learns the job's real length.
--include limits
--include header

local FIRST_COST = 1000 -- until one of its jobs has ended, a lane is taken to be slow
local TURN = 10 -- ms of tiny jobs that a lane may give in a row, since visiting it costs more

-- The lanes at the front of a level, as many as it takes to fill `want`. Each has the most that
-- its limits let it give, and how many jobs make one turn. The first `spare` new lanes spend none
-- of the budget, or each one's estimated cost would end its queue's turn.
local function front_lanes(queue, level, want, budget, spare)
  local ranked = redis.call('ZRANGE', KEY.ranking .. level, 0, math.min(want, budget) - 1, 'WITHSCORES')
  local tenants, lanes, offered, spent = {}, {}, 0, 0
  for i = 1, #ranked / 2 do tenants[i] = ranked[2 * i - 1] end
  local estimates, any_rules = call_many('HMGET', KEY.estimates .. level, tenants), has_rules()
  if any_rules then load_tenant_rules(tenants, queue) end
  for i, tenant in ipairs(tenants) do
    local score, estimate = tonumber(ranked[2 * i]), tonumber(estimates[i])
    local cost, is_spared = estimate or FIRST_COST, not estimate and spare > 0
    if is_spared then spare = spare - 1 end
    local lane = {
      tenant = tenant, score = score, next = score, cost = cost, count = 0, id = false,
      spared = is_spared and cost or 0,
      turn = cost < TURN and math.floor(TURN / cost) or 1,
      step = any_rules and cost / tenant_weight(tenant, queue) or cost,
      room = any_rules and tenant_room(tenant, queue, want) or want,
    }
    local offer = math.min(lane.turn, lane.room)
    lanes[i], offered, spent = lane, offered + offer, spent + offer * cost - lane.spared
    if offered >= want or spent >= budget and i > 1 then break end
  end
  return lanes
end

-- Decides how many jobs each lane gives, as if none ran dry.
local function plan(lanes, want, budget)
  local line, front = {unpack(lanes)}, 1
  while line[front] and want > 0 and budget > 0 do
    local lane = line[front]
    local turn = line[front + 1] and lane.turn or math.ceil(budget / lane.cost)
    local count = math.min(turn, want, lane.room - lane.count)
    lane.count, lane.next = lane.count + count, lane.next + count * lane.step
    want, budget, front = want - count, budget - count * lane.cost + lane.spared, front + 1
    lane.spared = 0
    if lane.count < lane.room then
      local place = #line + 1 -- back into the line, which stays sorted
      while place > front and line[place - 1].next > lane.next do
        line[place], place = line[place - 1], place - 1
      end
      line[place] = lane
    end
  end
end

-- Takes emptied or parked lanes out of the ranking. Returns whether the level has any left.
-- They keep their virtual time until the others pass it, or a tenant that sent slow jobs one at
-- a time would never pay for them.
local function retire(level, lanes)
  local tenants, scores = {}, {}
  for i, lane in ipairs(lanes) do
    tenants[i], scores[2 * i - 1], scores[2 * i] = lane.tenant, lane.score, lane.tenant
  end
  call_many('ZREM', KEY.ranking .. level, tenants)
  if redis.call('EXISTS', KEY.ranking .. level) == 0 then return false end
  call_many('HDEL', KEY.estimates .. level, tenants)
  call_many('ZADD', KEY.idle_vtimes .. level, scores)
  return true
end

-- Forgets up to `most` virtual times of idle lanes that the level's clock has passed.
local function forget_idle_vtimes(level, clock, most)
  local passed = redis.call('ZCOUNT', KEY.idle_vtimes .. level, '-inf', clock)
  if passed > 0 then redis.call('ZREMRANGEBYRANK', KEY.idle_vtimes .. level, 0, math.min(passed, most) - 1) end
end

local byte, format = string.byte, string.format
local F = 102 -- the third byte of a payload with a header is its first key's 'f'

local function start_with_header(claim, token, header)
  if header.lock and header.lock_until ~= 'done' then unlock(header) end
  if header.record and locate(header, 'running', token .. ' ' .. claim.worker) then
    claim.cancels = claim.cancels .. ' ' .. token
  end
end

-- Copies the jobs that were planned for a lane into `claim` and `records`. Returns whether that
-- empties the lane.
local function read_lane(claim, records, id, lane)
  local length = redis.call('LLEN', KEY.lane .. id)
  local dry = length <= lane.count
  if dry then lane.count = length end
  if lane.count == 0 then return dry end

  local payloads = redis.call('LRANGE', KEY.lane .. id, format('%d', -lane.count), '-1')
  local prefix = format('%s %d %s\n', claim.started, lane.cost, id)
  local reply, tokens = claim.reply, has_rules() and {}
  reply[#reply + 1], reply[#reply + 2], reply[#reply + 3] = id, lane.cost, lane.count
  local replied, recorded, before = #reply, #records, claim.token - 1
  for i = 1, lane.count do
    local token, payload = format('%d', before + i), payloads[lane.count - i + 1]
    reply[replied + i] = payload
    records[recorded + 2 * i - 1], records[recorded + 2 * i] = token, prefix .. payload
    if tokens then tokens[i] = token end
    local header = byte(payload, 3) == F and header_of(payload)
    if header then start_with_header(claim, token, header) end
  end
  claim.token = claim.token + lane.count
  if tokens then admit(claim.worker, id, tokens, claim.started) end
  return dry
end

-- Moves up to `want` jobs, or about `budget` ms of them, from a level into `claim`.
-- Returns the estimated costs taken, and whether the level has ranked lanes left.
local function take(claim, queue, level, want, budget)
  local lanes, leaving = front_lanes(queue, level, want, budget, claim.spare), {}
  if #lanes == 0 then return 0, false end
  forget_idle_vtimes(level, lanes[1].score, #lanes + 100) -- more than this turn can add
  for _, lane in ipairs(lanes) do
    if lane.room == 0 then leaving[#leaving + 1] = lane end
  end
  if #leaving > 0 then -- the next turn plans with the lanes that were behind these
    claim.parked = claim.parked + #leaving
    return 0, retire(level, leaving)
  end

  plan(lanes, want, budget)
  local records, scores, emptied, costs = {}, {}, {}, 0
  for _, lane in ipairs(lanes) do
    if lane.count > 0 then
      lane.id = lane.tenant .. '|' .. level
      local dry = read_lane(claim, records, lane.id, lane)
      lane.score = lane.score + lane.count * lane.step
      costs = costs + lane.count * lane.cost
      if dry then
        leaving[#leaving + 1], emptied[#emptied + 1] = lane, lane.id
      else
        scores[#scores + 1], scores[#scores + 2] = lane.score, lane.tenant
      end
    end
  end

  -- The destination first: a script that fails half-way is not rolled back.
  call_many('HSET', KEY.claims .. claim.worker, records)
  for _, lane in ipairs(lanes) do
    if lane.id then redis.call('LTRIM', KEY.lane .. lane.id, '0', format('%d', -lane.count - 1)) end
  end
  call_many('ZADD', KEY.ranking .. level, scores)
  call_many('ZREM', KEY.lanes, emptied)
  return costs, #leaving == 0 or retire(level, leaving)
end
