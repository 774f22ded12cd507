-- Counts the jobs that a tenant has yet to run, in constant time.
--
-- KEY.delayed always has the number of its scheduled and retrying jobs, by scope. KEY.backlog is a
-- cache, made for a tenant when an enqueue first meets its max_backlog. It has the size of each of its
-- lanes and held groups, by key, and their sums, by scope.
--include recount
--include cache_sizes

local BACKLOG_LASTS, BACKLOG_PAGE = 3600, 5000

-- Makes the cache, or adds the next page of lanes to it. `after` is the last lane so far, or "" once
-- it has them all.
local function fill_backlog_cache(tenant)
  local cache = KEY.backlog .. tenant
  local after = redis.call('HGET', cache, 'after')
  if not after then cache_sizes(tenant, KEY.held, by_prefix(KEY.holds, tenant .. '|', nil, -1)) end
  if after ~= '' then
    local lanes = by_prefix(KEY.lanes, tenant .. '|', after, BACKLOG_PAGE)
    cache_sizes(tenant, KEY.lane, lanes)
    redis.call('HSET', cache, 'after', lanes[BACKLOG_PAGE] or '')
  end
  redis.call('EXPIRE', cache, BACKLOG_LASTS)
  has_backlog_cache[tenant] = true
end

-- A 0.2 process changes lanes without keeping up the cache. So that no tenant is refused for ever for
-- jobs that are gone, each refusal checks a few of them.
local function check_backlog_cache(tenant)
  for _, key in ipairs(redis.call('HRANDFIELD', KEY.backlog .. tenant, 8)) do
    for _, prefix in ipairs({KEY.lane, KEY.held}) do
      if string.sub(key, 1, #prefix) == prefix then cache_sizes(tenant, prefix, {string.sub(key, #prefix + 1)}) end
    end
  end
end

-- The cache is kept up only while there are rules, so it must not outlast the one that it serves.
local function forget_backlog_cache(tenant) redis.call('UNLINK', KEY.backlog .. tenant) end

-- How many of `count` new jobs fit under the tenant's max_backlog.
local function backlog_room(tenant, queue, count)
  local whole, here = tenant_scopes(tenant, queue)
  local limits = {[whole] = tenant_term(tenant, 'max_backlog'), [here] = rule(here).max_backlog}
  if next(limits) then fill_backlog_cache(tenant) end
  for scope, most in pairs(limits) do
    local room = most - (redis.call('HGET', KEY.delayed .. tenant, scope) or 0)
    local function queued() return tonumber(redis.call('HGET', KEY.backlog .. tenant, scope)) or 0 end
    if room - queued() < count then check_backlog_cache(tenant) end
    count = math.min(count, math.max(0, room - queued()))
  end
  return count
end
