-- Takes one turn's jobs from a level's lanes, and keeps the level's ranking.
--include plan
--include header

-- Takes emptied or parked lanes out of the ranking. Returns whether the level is 'open' or 'empty'.
-- They keep their virtual time until the others pass it, or a tenant that sent slow jobs one at
-- a time would never pay for them.
local function retire(level, lanes)
  local tenants, scores = {}, {}
  for i, lane in ipairs(lanes) do
    tenants[i], scores[2 * i - 1], scores[2 * i] = lane.tenant, lane.score, lane.tenant
  end
  call_many('ZREM', KEY.ranking .. level, tenants)
  if redis.call('EXISTS', KEY.ranking .. level) == 0 then return 'empty' end
  call_many('HDEL', KEY.estimates .. level, tenants)
  call_many('ZADD', KEY.idle_vtimes .. level, scores)
  return 'open'
end

-- Forgets up to `most` virtual times of idle lanes that the level's clock has passed.
local function forget_idle_vtimes(level, clock, most)
  local passed = redis.call('ZCOUNT', KEY.idle_vtimes .. level, '-inf', clock)
  if passed > 0 then redis.call('ZREMRANGEBYRANK', KEY.idle_vtimes .. level, 0, math.min(passed, most) - 1) end
end

local byte, format = string.byte, string.format
local F = 102 -- the third byte of a payload with a header is its first key's 'f'

local function start_with_header(claim, token, header)
  claim.has_bodies = claim.has_bodies or header.body and true
  if header.lock and header.lock_until ~= 'done' then unlock(header) end
  if header.record and locate(header, 'running', token .. ' ' .. claim.worker) then
    claim.cancels = claim.cancels .. ' ' .. token
  end
end

-- Copies the jobs that were planned for a lane into `claim` and `records`. Returns whether that
-- empties the lane.
local function read_lane(claim, records, id, lane)
  local key = KEY.lane .. id
  local length = redis.call('LLEN', key)
  local dry = length <= lane.count
  if dry then lane.count = length end
  if lane.count == 0 then return dry end

  local payloads = redis.call('LRANGE', key, format('%d', -lane.count), '-1')
  local prefix = format('%s %d %s\n', claim.started, lane.cost, id)
  local reply, tokens = claim.reply, has_rules() and {}
  reply[#reply + 1], reply[#reply + 2], reply[#reply + 3], reply[#reply + 4] = id, lane.cost, lane.queues, lane.count
  local replied, recorded, before, bytes = #reply, #records, claim.token - 1, 0
  local count = lane.count
  for i = 1, count do
    local token, payload = format('%d', before + i), payloads[count - i + 1]
    reply[replied + i], bytes = payload, bytes + #payload
    records[recorded + 2 * i - 1], records[recorded + 2 * i] = token, prefix .. payload
    if tokens then tokens[i] = token end
    local header = byte(payload, 3) == F and header_of(payload)
    if header then start_with_header(claim, token, header) end
  end
  if bytes > BULKY * lane.count and not dry then -- as a 0.2 producer leaves it
    claim.has_bulky = true
    redis.call('SADD', KEY.bulky, id)
  end
  claim.token, claim.bytes = claim.token + lane.count, claim.bytes + bytes
  if tokens then admit(claim.worker, id, tokens, claim.started) end
  return dry
end

-- Moves one turn's jobs from a level into `claim`. Returns whether the level is 'open', 'empty', or
-- 'passed' over by spare slots. For the accounts, the turn gets the jobs' estimated `costs`, the
-- `vtime` that those add to their lanes, and the level's `advance`.
local function take(claim, turn, want)
  local level, lanes, leaving = turn.queue.level, front_lanes(claim, turn, want), {}
  if #lanes == 0 then return turn.clock and 'passed' or 'empty' end
  forget_idle_vtimes(level, turn.clock, #lanes + 100) -- more than this turn can add
  for _, lane in ipairs(lanes) do
    if lane.room == 0 then leaving[#leaving + 1] = lane end
  end
  if #leaving > 0 then -- the next turn plans with the lanes that were behind these
    claim.parked = claim.parked + #leaving
    return retire(level, leaving)
  end

  local spare = claim.spare
  plan(lanes, turn, want, spare)
  local records, scores, emptied, costs, vtime, of_leavers = {}, {}, {}, 0, 0, 0
  for _, lane in ipairs(lanes) do
    if lane.count > 0 then
      lane.id = lane.tenant .. '|' .. level
      local dry = read_lane(claim, records, lane.id, lane)
      lane.score = lane.score + lane.count * lane.step
      costs, vtime = costs + lane.count * lane.cost, vtime + lane.count * lane.step
      if spare then
        spare.room = spare.room - (lane.is_slow and lane.count or 0)
        spare.running[lane.tenant], spare.count = true, spare.count + 1
      end
      if dry then
        leaving[#leaving + 1], emptied[#emptied + 1], of_leavers = lane, lane.id, of_leavers + lane.count * lane.step
        if spare then note_tenant(spare, lane.tenant) end
      else
        scores[#scores + 1], scores[#scores + 2] = lane.score, lane.tenant
      end
    end
  end

  -- The destination first: a script that fails half-way is not rolled back.
  call_many('HSET', KEY.claims .. claim.worker, records)
  for _, lane in ipairs(lanes) do
    if lane.id then
      redis.call('LTRIM', KEY.lane .. lane.id, '0', format('%d', -lane.count - 1))
      if has_rules() then recount(KEY.lane, lane.id) end
    end
  end
  call_many('ZADD', KEY.ranking .. level, scores)
  call_many('ZREM', KEY.lanes, emptied)
  if claim.has_bulky then call_many('SREM', KEY.bulky, emptied) end
  local level_is = #leaving == 0 and 'open' or retire(level, leaving)
  if claim.keeps_accounts and costs > 0 then
    turn.costs, turn.vtime = costs, vtime
    turn.advance = level_is == 'open' and level_advance(level, turn.clock, of_leavers) or of_leavers / #leaving
  end
  return level_is
end
