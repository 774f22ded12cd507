-- Changes pauses, weights and limits, and frees the lanes that were parked behind them.
-- A script must include it before anything else, since this may be the store's first rule.
--include rules
any_rules = true
--include ack
--include backlog

-- A new cap must count the jobs that were claimed before it existed.
local function count_claims_under_new_caps()
  for _, worker in ipairs(redis.call('ZRANGE', KEY.leases, 0, -1)) do
    for _, token in ipairs(redis.call('HKEYS', KEY.claims .. worker)) do
      if redis.call('HEXISTS', KEY.capped .. worker, token) == 0 then
        local _, _, lane = read_claim(redis.call('HGET', KEY.claims .. worker, token))
        occupy_slots(worker, lane, {token})
      end
    end
  end
end

-- Applies {scope: {field: value, or null to remove it}}, with effect at the next claim.
local function change_rules(changes_by_scope)
  local new_cap, prefixes = false, {}
  for scope, changes in pairs(changes_by_scope) do
    local fields, changed = {}, false
    for name, value in pairs(rule(scope)) do fields[name] = value end
    local queue = string.match(scope, '^%*|(.*)|$')
    for name, value in pairs(changes) do
      if value == cjson.null then value = nil end
      if fields[name] ~= value then
        fields[name], changed = value, true
        -- Removing a limit can uncover another, so any change to one may bring a cap.
        new_cap = new_cap or string.find(name, 'limit') ~= nil
        if not queue then prefixes[scope] = true end
        if name == 'max_backlog' then forget_backlog_cache(string.match(scope, '^[^|]*')) end
        if string.find(name, 'tenant_limit') then prefixes[''] = true end
      end
    end
    if changed then
      rules[scope] = fields
      if next(fields) then
        redis.call('HSET', KEY.rules, scope, cjson.encode(fields))
      else
        redis.call('HDEL', KEY.rules, scope)
      end
      if queue and redis.call('ZSCORE', KEY.ready, queue) then notify(queue) end
    end
  end
  for prefix in pairs(prefixes) do unpark(prefix) end
  if new_cap then count_claims_under_new_caps() end
end
