-- Lanes, and the index that leads to them: ready -> priorities -> ranking -> lane.
-- A lane's id is tenant|queue|priority, and its last two parts are its level.
-- Jobs join a lane on the left and leave on the right. Every lane that has jobs is in KEY.lanes;
-- one that is not also in its ranking is parked behind a rule.
--include basics
--include recount

local BULKY = 40000 -- bytes. A lane that has had such a payload gives one job at a time, until it is empty
local MANY_QUEUES = 16 -- with work. Past this, workers may not look at each; see queue_index.lua

-- Logs that a queue may have work that it did not have.
local function announce(queue)
  if redis.call('ZCARD', KEY.ready) > MANY_QUEUES then
    local latest = redis.call('ZRANGE', KEY.woken, '-1', '-1', 'WITHSCORES')[2] or 0
    redis.call('ZADD', KEY.woken, math.max(latest + 1, math.floor(now() * 1e6)), queue)
  end
end

local function forget_queue_index(worker)
  local key = KEY.index .. worker
  redis.call('UNLINK', key, key .. ':lead', key .. ':floor', key .. ':opens')
  redis.call('HDEL', KEY.worker .. worker, 'index')
end

local function notify(queue, hops)
  announce(queue)
  if redis.call('EXISTS', KEY.notify .. queue) == 0 then
    redis.call('LPUSH', KEY.notify .. queue, hops or 1)
  end
end

-- Returns its tenant, level, queue and priority; nothing for what is not a lane.
local function parse_lane(lane)
  return string.match(lane, '^([^|]*)|(([^|]+)|(%-?%d+))$')
end

-- The virtual time of the lane that is furthest behind; nil if the level has no lanes.
local function level_clock(level)
  return tonumber(redis.call('ZRANGE', KEY.ranking .. level, '0', '0', 'WITHSCORES')[2])
end

-- Enters a lane in its ranking. Idling earns no credit, and wipes out no charge.
-- A new lane may be able to use a spare slot, although the others in its level cannot.
local function rank_lane(lane, is_new)
  local tenant, level, queue, priority = parse_lane(lane)
  local start = level_clock(level)
  if start then
    local vtime = redis.call('ZSCORE', KEY.idle_vtimes .. level, tenant)
    if vtime then
      start = math.max(start, tonumber(vtime))
      redis.call('ZREM', KEY.idle_vtimes .. level, tenant)
    end
  else
    redis.call('ZADD', KEY.priorities .. queue, priority, priority)
    redis.call('ZADD', KEY.ready, 'GT', priority, queue)
  end
  if is_new or not start then notify(queue) end
  redis.call('ZADD', KEY.ranking .. level, 'NX', start or 0, tenant)
end

-- Forgets a level that has no ranked lanes left. Returns the queue's next priority, if any.
local function close_level(queue, priority)
  local level = queue .. '|' .. priority
  redis.call('UNLINK', KEY.idle_vtimes .. level, KEY.estimates .. level)
  redis.call('ZREM', KEY.priorities .. queue, priority)
  local next_priority = redis.call('ZRANGE', KEY.priorities .. queue, -1, -1)[1]
  if next_priority then
    redis.call('ZADD', KEY.ready, next_priority, queue)
  else
    redis.call('ZREM', KEY.ready, queue)
    redis.call('ZREM', KEY.woken, queue)
    redis.call('DEL', KEY.notify .. queue)
  end
  return next_priority
end

-- For a lane that has lost jobs other than to a claim.
local function forget_lane_if_empty(lane)
  recount(KEY.lane, lane)
  if redis.call('EXISTS', KEY.lane .. lane) == 1 then return end
  local tenant, level, queue, priority = parse_lane(lane)
  redis.call('ZREM', KEY.lanes, lane)
  redis.call('SREM', KEY.bulky, lane)
  redis.call('HDEL', KEY.estimates .. level, tenant)
  if redis.call('ZREM', KEY.ranking .. level, tenant) == 1 and not level_clock(level) then
    close_level(queue, priority)
  end
end

-- Adds payloads[first..last] to a lane: at the back with LPUSH, at the front with RPUSH.
local function fill_lane(command, lane, payloads, first, last)
  for i = first, last do
    if #payloads[i] > BULKY then redis.call('SADD', KEY.bulky, lane) end
  end
  for from = first, last, 1000 do
    local to = math.min(from + 999, last)
    if redis.call(command, KEY.lane .. lane, unpack(payloads, from, to)) == to - from + 1 then
      redis.call('ZADD', KEY.lanes, 0, lane)
      rank_lane(lane, true)
    end
  end
  recount(KEY.lane, lane)
end

-- A destination is a lane, or the bare name of a queue whose Sidekiq list takes the jobs.
local function deliver(destination, payloads, first, last)
  if parse_lane(destination) then
    fill_lane('LPUSH', destination, payloads, first, last)
  else
    redis.call('SADD', KEY.queues, destination)
    call_many('LPUSH', KEY.sidekiq_list .. destination, payloads, first, last)
  end
end
