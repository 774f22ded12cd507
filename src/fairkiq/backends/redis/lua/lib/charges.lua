-- Corrects lanes' virtual times by what their jobs really took; see ranking.lua.
--include lanes
--include rules

-- A refund takes no lane behind the level's clock: a newcomer starts there, and must not wait
-- while old deposits unwind.
local function charge_level(level, book)
  local clock = level_clock(level)
  if not clock then return end
  local ranked, governed = call_many('ZMSCORE', KEY.ranking .. level, book.tenants), is_governed()
  if governed then load_tenant_rules(book.tenants, book.queue) end

  local scores, estimates, debts = {}, {}, KEY.debts .. level
  for i, tenant in ipairs(book.tenants) do
    local amount = book.amounts[tenant] / (governed and tenant_weight(tenant, book.queue) or 1)
    if ranked[i] then
      scores[#scores + 1], scores[#scores + 2] = math.max(clock, ranked[i] + amount), tenant
      estimates[#estimates + 1], estimates[#estimates + 2] = tenant, book.deposits[tenant]
    else
      local debt = (redis.call('ZSCORE', debts, tenant) or clock) + amount
      if debt > clock then redis.call('ZADD', debts, debt, tenant) else redis.call('ZREM', debts, tenant) end
    end
  end
  call_many('ZADD', KEY.ranking .. level, scores)
  call_many('HSET', KEY.estimates .. level, estimates)
end

-- Each charge is {lane, ms to add, next deposit}.
local function charge(charges)
  local books = {}
  for _, entry in ipairs(charges) do
    local tenant, level, queue = parse_lane(entry[1])
    local book = books[level] or {queue = queue, tenants = {}, amounts = {}, deposits = {}}
    if not book.amounts[tenant] then book.tenants[#book.tenants + 1] = tenant end
    book.amounts[tenant] = (book.amounts[tenant] or 0) + entry[2]
    book.deposits[tenant] = entry[3]
    books[level] = book
  end
  for level, book in pairs(books) do charge_level(level, book) end
end
