-- Corrects lanes' virtual times by what their jobs really took; see ranking.lua.
--include lanes
--include rules

-- A refund takes no lane behind the level's clock: a newcomer starts there, and must not wait
-- while old estimated costs unwind.
local function charge_level(level, total)
  local clock = level_clock(level)
  if not clock then return end
  local ranked, any_rules = call_many('ZMSCORE', KEY.ranking .. level, total.tenants), has_rules()
  if any_rules then load_tenant_rules(total.tenants, total.queue) end

  local scores, estimates, vtimes = {}, {}, KEY.idle_vtimes .. level
  for i, tenant in ipairs(total.tenants) do
    local amount = total.amounts[tenant] / (any_rules and tenant_weight(tenant, total.queue) or 1)
    if ranked[i] then
      scores[#scores + 1], scores[#scores + 2] = math.max(clock, ranked[i] + amount), tenant
      estimates[#estimates + 1], estimates[#estimates + 2] = tenant, total.costs[tenant]
    else
      local vtime = (redis.call('ZSCORE', vtimes, tenant) or clock) + amount
      if vtime > clock then redis.call('ZADD', vtimes, vtime, tenant) else redis.call('ZREM', vtimes, tenant) end
    end
  end
  call_many('ZADD', KEY.ranking .. level, scores)
  call_many('HSET', KEY.estimates .. level, estimates)
end

-- Each charge is {lane, ms to add, next estimated cost}.
local function charge(charges)
  local totals = {}
  for _, entry in ipairs(charges) do
    local tenant, level, queue = parse_lane(entry[1])
    local total = totals[level] or {queue = queue, tenants = {}, amounts = {}, costs = {}}
    if not total.amounts[tenant] then total.tenants[#total.tenants + 1] = tenant end
    total.amounts[tenant] = (total.amounts[tenant] or 0) + entry[2]
    total.costs[tenant] = entry[3]
    totals[level] = total
  end
  for level, total in pairs(totals) do charge_level(level, total) end
end
