-- The three sets of jobs that are ordered by time: 'schedule', 'retry' and 'dead'.
--
-- A job with no tenant, or one that Ruby is to run, is in Sidekiq's set of that name, and the member
-- is its payload. Any other is in its tenant's own set, and the member is an id:
--   "<jid, if it has a header> <serial number> <lane>"
-- Its payload is in the tenant's hash. The timeline has the ids of all tenants, to list them as one.
--include lanes

local SIDEKIQ_SET = {schedule = KEY.schedule, retry = KEY.retry, dead = KEY.dead}

local function tenant_set(set, tenant) return KEY.set .. set .. ':' .. tenant end

-- Returns its tenant and its queue; nothing for a payload.
local function parse_id(member)
  return string.match(member, '^[%w%%_.~-]* %x+ ([^|]+)|([^|]+)|%-?%d+$')
end

local function payload_of(member)
  local tenant = parse_id(member)
  return tenant and redis.call('HGET', KEY.payloads .. tenant, member) or member
end

-- A member as Python reads it: a payload, or an id and a newline before the payload.
local function entry_of(member)
  return parse_id(member) and member .. '\n' .. payload_of(member) or member
end

local function first_score(key) return tonumber(redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]) end

-- Which set of dead jobs is trimmed first: the largest, and of those the one with the oldest job.
local function dead_rank(key)
  local oldest = first_score(key)
  return oldest and redis.call('ZCARD', key) + 1 / (2 + math.max(oldest, 0) / 1e9)
end

-- For max_backlog; see backlog.lua.
local function count_delayed(tenant, counts)
  for queue, count in pairs(counts) do
    for _, scope in ipairs({tenant_scopes(tenant, queue)}) do
      if redis.call('HINCRBY', KEY.delayed .. tenant, scope, count) <= 0 then redis.call('HDEL', KEY.delayed .. tenant, scope) end
    end
  end
end

-- Keeps up the indexes after a tenant's set has changed by `counts`, {queue: jobs}.
local function reindex(set, tenant, counts, was_added)
  local key = tenant_set(set, tenant)
  local index, name = set == 'dead' and KEY.dead_ranks or KEY.due, set .. ':' .. tenant
  local score = set == 'dead' and dead_rank(key) or first_score(key)
  if not score then
    redis.call('ZREM', index, name)
  elseif set == 'dead' then
    redis.call('ZADD', index, score, name)
  elseif was_added then
    redis.call('ZADD', index, 'LT', math.max(score, now()), name)
  else -- with more that are due it goes behind the other tenants, so that they take turns
    redis.call('ZADD', index, math.max(score, now()), name)
  end
  if set ~= 'dead' then count_delayed(tenant, counts) end
end

-- A microsecond apart, since Redis orders equal scores by their text.
local function in_order(time)
  scheduled = scheduled + 1
  return time + (scheduled - 1) / 1e6
end

-- Adds jobs, given as {score, payload, score, payload...}. A destination is as in lanes.lua.
local function add_to_set(set, destination, jobs)
  local tenant, _, queue = parse_lane(destination)
  local is_old_store = tenant and tenant ~= '' and redis.call('GET', KEY.format) == '1' -- whose workers look only there
  if not tenant or tenant == '' or is_old_store or #jobs == 0 then return call_many('ZADD', SIDEKIQ_SET[set], jobs) end
  local ids, payloads = {}, {}
  for i = 1, #jobs, 2 do
    local jid = string.match(jobs[i + 1], '^{"fairkiq":{"ties":"([%w%%_.~-]+) ') or ''
    serial = serial + 1
    ids[i], ids[i + 1] = jobs[i], string.format('%s %x%04x %s', jid, now() * 1e6, serial, destination)
    payloads[i], payloads[i + 1] = ids[i + 1], jobs[i + 1]
  end
  call_many('HSET', KEY.payloads .. tenant, payloads)
  call_many('ZADD', tenant_set(set, tenant), ids)
  call_many('ZADD', KEY.set .. set, ids)
  reindex(set, tenant, {[queue] = #jobs / 2}, true)
end

local function is_in_set(set, member)
  return parse_id(member) and redis.call('ZSCORE', KEY.set .. set, member) or redis.call('ZSCORE', SIDEKIQ_SET[set], member)
end

-- Removes members that are there.
local function remove_from_set(set, members)
  local groups = {}
  for _, member in ipairs(members) do
    local tenant, queue = parse_id(member)
    if tenant and redis.call('ZREM', KEY.set .. set, member) == 1 then
      local group = groups[tenant] or {counts = {}}
      groups[tenant], group[#group + 1], group.counts[queue] = group, member, (group.counts[queue] or 0) - 1
    else
      redis.call('ZREM', SIDEKIQ_SET[set], member)
    end
  end
  for tenant, group in pairs(groups) do
    call_many('ZREM', tenant_set(set, tenant), group)
    call_many('HDEL', KEY.payloads .. tenant, group)
    reindex(set, tenant, group.counts)
  end
end

-- The member of a job that has a header, however many share its score. Redis orders those by their
-- text, so a probe that has only the start of that text comes just before it.
local function find_in_set(set, score, jid)
  for key, probe in pairs({[KEY.set .. set] = jid .. ' ', [SIDEKIQ_SET[set]] = '{"fairkiq":{"ties":"' .. jid .. ' '}) do
    redis.call('ZADD', key, score, probe)
    local rank = redis.call('ZRANK', key, probe)
    redis.call('ZREM', key, probe)
    local member = redis.call('ZRANGE', key, rank, rank)[1]
    if member and string.sub(member, 1, #probe) == probe then return member end
  end
end
