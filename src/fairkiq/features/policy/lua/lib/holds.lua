-- Jobs that the tenant policy has denied, and the log of invalidations.
-- A group's id is tenant|queue|job. Its jobs are members "<number> <priority> <payload>" of a
-- sorted set, scored by that number. KEY.reviews has, for each queue, when to ask about each group.
--include basics
--include recount

local MAX_INVALIDATIONS = 1000 -- a reader that gets this many may have missed some

local function parse_group(group) return string.match(group, '^([^|]*)|([^|]*)|') end

local function hold(group, priority, payload, review_in)
  local _, queue = parse_group(group)
  local number = (redis.call('ZRANGE', KEY.held .. group, -1, -1, 'WITHSCORES')[2] or 0) + 1
  redis.call('ZADD', KEY.holds, 0, group)
  redis.call('ZADD', KEY.reviews .. queue, 'LT', now() + review_in, group)
  redis.call('ZADD', KEY.held .. group, number, string.format('%d %s ', number, priority) .. payload)
  recount(KEY.held, group)
  return number
end

local function held_payload_at(member) return string.match(member, '^%d+ %S+ ()') end

local function forget_group_if_empty(group)
  recount(KEY.held, group)
  if redis.call('EXISTS', KEY.held .. group) == 1 then return end
  local _, queue = parse_group(group)
  redis.call('ZREM', KEY.holds, group)
  redis.call('ZREM', KEY.reviews .. queue, group)
end

-- Tells every process to forget its decisions on a tenant, or with "*" on all of them.
-- Versions are microseconds, so they go on rising after the key has expired.
local function invalidate(tenant)
  local latest = redis.call('ZRANGE', KEY.invalidations, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', KEY.invalidations, math.max(latest + 1, math.floor(now() * 1e6)), tenant)
  redis.call('ZREMRANGEBYRANK', KEY.invalidations, 0, -MAX_INVALIDATIONS - 1)
  redis.call('EXPIRE', KEY.invalidations, 86400)
end

local function is_invalidated(tenant, version)
  local versions = redis.call('ZMSCORE', KEY.invalidations, tenant, '*')
  return math.max(versions[1] or 0, versions[2] or 0) > version
end
