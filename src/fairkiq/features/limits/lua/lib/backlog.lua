-- Counts a tenant's waiting jobs, for max_backlog.
--include rules

-- The jobs that wait in a tenant's scope: in lanes, and held.
local function backlog(scope)
  local waiting, held = 0, 0
  for _, lane in ipairs(by_prefix(KEY.lanes, scope, nil, -1)) do
    waiting = waiting + redis.call('LLEN', KEY.lane .. lane)
  end
  for _, group in ipairs(by_prefix(KEY.holds, scope, nil, -1)) do
    held = held + redis.call('ZCARD', KEY.held .. group)
  end
  return waiting, held
end

-- How many of `count` new jobs fit under the tenant's max_backlog.
local function backlog_room(tenant, queue, count)
  for _, scope in ipairs({tenant_scopes(tenant, queue)}) do
    local most = rule(scope).max_backlog
    if most then
      local waiting, held = backlog(scope)
      count = math.min(count, math.max(0, most - waiting - held))
    end
  end
  return count
end
