-- Corrects the virtual times of lanes by what their jobs really took.
--include lanes
--include queues

-- A refund takes no lane behind the level's clock: a newcomer starts there, and must not wait
-- while old estimates unwind. Returns how far the level has advanced, less such refunds.
local function charge_level(level, total)
  local clock, any_rules = level_clock(level), has_rules()
  local ranked = clock and call_many('ZMSCORE', KEY.ranking .. level, total.tenants) or {}
  if any_rules then load_tenant_rules(total.tenants, total.queue) end

  local scores, estimates, vtimes, unpaid, of_leavers = {}, {}, KEY.idle_vtimes .. level, 0, 0
  for i, tenant in ipairs(total.tenants) do
    local amount = total.amounts[tenant] / (any_rules and tenant_weight(tenant, total.queue) or 1)
    if ranked[i] then
      unpaid = unpaid + math.max(0, clock - ranked[i] - amount)
      scores[#scores + 1], scores[#scores + 2] = math.max(clock, ranked[i] + amount), tenant
      estimates[#estimates + 1], estimates[#estimates + 2] = tenant, total.costs[tenant]
    else
      of_leavers = of_leavers + amount
      local vtime = clock and (redis.call('ZSCORE', vtimes, tenant) or clock) + amount
      if clock and vtime > clock then redis.call('ZADD', vtimes, vtime, tenant) else redis.call('ZREM', vtimes, tenant) end
    end
  end
  if not clock then return of_leavers / #total.tenants end
  call_many('ZADD', KEY.ranking .. level, scores)
  local advance = level_advance(level, clock, of_leavers)
  call_many('HSET', KEY.estimates .. level, estimates)
  return advance - (unpaid > 0 and unpaid / redis.call('ZCARD', KEY.ranking .. level) or 0)
end

-- Each charge is {lane, ms to add, next estimated cost, the tenant's queues when it was claimed}.
-- Returns the corrections, {level: {queue, time, advance}}, and opens an account for each queue.
local function charge(charges, accounts)
  local totals = {}
  for _, entry in ipairs(charges) do
    local tenant, level, queue = parse_lane(entry[1])
    local total = totals[level] or {queue = queue, tenants = {}, amounts = {}, costs = {}, time = 0, advance = 0}
    if not total.amounts[tenant] then total.tenants[#total.tenants + 1] = tenant end
    total.amounts[tenant] = (total.amounts[tenant] or 0) + entry[2] * entry[4]
    total.costs[tenant], total.time = entry[3], total.time + entry[2]
    totals[level] = total
  end
  for level, total in pairs(totals) do
    accounts[total.queue], total.advance = accounts[total.queue] or new_account(), charge_level(level, total)
  end
  return totals
end
