-- Enforces limits. A lane that may not start a job is parked: it leaves its ranking, so that no
-- claim looks at it again until a job ends, a timer comes due or a rule changes.
--
-- A claim under any cap is listed in its worker's `capped` hash, token -> lane, and counted in
-- KEY.running for all three of its scopes. A rate is a list of the latest start times.
-- limits.lua declares the names that others use.
--include turns

local UNPARK_PAGE = 200

local function read_limit(limit)
  local running, starts, seconds = string.match(limit, '^(%d+) (%d+) (.+)$')
  return tonumber(running), tonumber(starts), tonumber(seconds)
end

function has_cap(limit) return limit and read_limit(limit) > 0 end

-- How many of `want` jobs a scope may start now. If a rate allows none, also when it next will.
local function room_in(scope, limit, want)
  if rule(scope).paused then return 0 end
  if not limit then return want end
  local running, starts, seconds = read_limit(limit)
  if running > 0 then
    want = math.min(want, running - (redis.call('HGET', KEY.running, scope) or 0))
    if want <= 0 then return 0 end
  end
  if starts == 0 then return want end

  -- Each new start must push one that has left the window off the end of the list.
  want = math.min(want, starts)
  local oldest, room = redis.call('LRANGE', KEY.starts .. scope, starts - want, starts - 1), want
  for _, started in ipairs(oldest) do
    if started + seconds > now() then room = room - 1 end
  end
  return room, room == 0 and oldest[want] + seconds or nil
end

function queue_room(queue, want) return room_in(queue_scope(queue), queue_limit(queue), want) end

-- Nothing is charged here, so a limit that refuses costs the others nothing.
function tenant_room(tenant, queue, want)
  local scopes, limits = {tenant_scopes(tenant, queue)}, {tenant_limits(tenant, queue)}
  for i, scope in ipairs(scopes) do
    local opens_at
    want, opens_at = room_in(scope, limits[i], want)
    if i == 1 and want > 0 and has_cap(limits[i]) then
      opens_at = waits_for_turn(scope, queue)
      if opens_at then want = 0 end
    end
    if opens_at then redis.call('ZADD', KEY.timers, 'LT', opens_at, scope .. ' ') end
    if want == 0 then break end
  end
  return want
end

local function count_running(tenant, queue, change)
  for _, scope in ipairs({queue_scope(queue), tenant_scopes(tenant, queue)}) do
    if redis.call('HINCRBY', KEY.running, scope, change) <= 0 then
      redis.call('HDEL', KEY.running, scope)
    end
  end
end

-- Counts claims of one lane, if any of its scopes has a cap.
function occupy_slots(worker, lane, tokens)
  local tenant, _, queue = parse_lane(lane)
  local whole, here = tenant_limits(tenant, queue)
  if has_cap(whole) or has_cap(here) or has_cap(queue_limit(queue)) then
    local fields = {}
    for i, token in ipairs(tokens) do fields[2 * i - 1], fields[2 * i] = token, lane end
    call_many('HSET', KEY.capped .. worker, fields)
    count_running(tenant, queue, #tokens)
  end
end

-- Calls `action(scope, starts, seconds)` for each rate that covers a lane.
local function each_rate(lane, action)
  local tenant, _, queue = parse_lane(lane)
  local scopes = {queue_scope(queue), tenant_scopes(tenant, queue)}
  local limits = {queue_limit(queue), tenant_limits(tenant, queue)}
  for i, scope in ipairs(scopes) do
    local _, starts, seconds = read_limit(limits[i] or '0 0 0')
    if starts > 0 then action(scope, starts, seconds) end
  end
end

-- Charges new claims of one lane to every limit that covers it.
function admit(worker, lane, tokens, started)
  each_rate(lane, function(scope, starts, seconds)
    local times, key = {}, KEY.starts .. scope
    for i = 1, #tokens do times[i] = started end
    call_many('LPUSH', key, times)
    redis.call('LTRIM', key, 0, starts - 1)
    redis.call('PEXPIRE', key, math.ceil(seconds * 1000))
  end)
  occupy_slots(worker, lane, tokens)
end

-- Ranks again the lanes that start with `prefix`. Any that are still blocked park again later.
-- A timer, "<prefix> <last lane done>", carries on where a page ends.
function unpark(prefix, after)
  local lanes = by_prefix(KEY.lanes, prefix, after, UNPARK_PAGE)
  for _, lane in ipairs(lanes) do rank_lane(lane) end
  if #lanes == UNPARK_PAGE then
    redis.call('ZADD', KEY.timers, 0, prefix .. ' ' .. lanes[#lanes])
  end
  return #lanes
end

function run_timers()
  local work = 0
  for _, timer in ipairs(redis.call('ZRANGE', KEY.timers, '-inf', now(), 'BYSCORE', 'LIMIT', 0, UNPARK_PAGE)) do
    if work >= UNPARK_PAGE then break end
    work = work + unpark(string.match(timer, '^(.*) (.*)$'))
    redis.call('ZREM', KEY.timers, timer)
  end
end

-- Takes back the start of a claim that never ran, or a denied backlog would use up the rate.
function refund_start(lane, started)
  each_rate(lane, function(scope)
    redis.call('LREM', KEY.starts .. scope, 1, started)
    redis.call('ZADD', KEY.timers, 'XX', 0, scope .. ' ')
  end)
end

-- Frees the places that these claims held under caps.
function release_slots(worker, tokens)
  local counts = {}
  for _, lane in ipairs(call_many('HMGET', KEY.capped .. worker, tokens)) do
    if lane then counts[lane] = (counts[lane] or 0) + 1 end
  end
  if next(counts) then call_many('HDEL', KEY.capped .. worker, tokens) end
  for lane, count in pairs(counts) do
    local tenant, _, queue = parse_lane(lane)
    count_running(tenant, queue, -count)
    local whole, here = tenant_scopes(tenant, queue)
    local whole_limit, here_limit = tenant_limits(tenant, queue)
    if has_cap(whole_limit) then
      offer_turn(worker, whole)
      unpark(whole)
    elseif has_cap(here_limit) then
      unpark(here)
    end
    if has_cap(queue_limit(queue)) and redis.call('ZSCORE', KEY.ready, queue) then announce(queue) end
    freed_queues[queue] = true
  end
end
