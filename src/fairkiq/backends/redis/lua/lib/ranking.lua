-- Shares one level's worker time between its tenants.
-- A lane's score is its virtual time: the milliseconds that it has been charged. The lowest goes
-- next. A claim is charged a deposit, which the worker corrects as it learns the real length.
--include lanes

local FIRST_DEPOSIT = 1000 -- until one of its jobs has ended, a lane is taken to be slow

-- Decides how many jobs each of the front lanes gives, as if none ran dry.
local function plan(level, want, budget)
  local ranked = redis.call('ZRANGE', KEY.ranking .. level, 0, math.min(want, budget) - 1, 'WITHSCORES')
  local tenants, lanes, line = {}, {}, {}
  for i = 1, #ranked / 2 do tenants[i] = ranked[2 * i - 1] end
  local estimates = call_many('HMGET', KEY.estimates .. level, tenants)
  for i = 1, #tenants do
    local score = tonumber(ranked[2 * i])
    local deposit = tonumber(estimates[i]) or FIRST_DEPOSIT
    lanes[i] = {tenant = tenants[i], score = score, next = score, deposit = deposit, count = 0}
    line[i] = lanes[i]
  end

  if #lanes == 1 then
    lanes[1].count = math.min(want, math.ceil(budget / lanes[1].deposit))
    return lanes
  end
  for turn = 1, #lanes > 0 and want or 0 do
    local lane = line[turn]
    lane.count, lane.next = lane.count + 1, lane.next + lane.deposit
    budget = budget - lane.deposit
    if budget <= 0 then break end
    local place = turn + #lanes -- back into the line, which stays sorted
    while place > turn + 1 and line[place - 1].next > lane.next do
      line[place], place = line[place - 1], place - 1
    end
    line[place] = lane
  end
  return lanes
end

-- Takes emptied lanes out of the ranking. Returns whether the level has any left.
-- They keep their virtual time until the others pass it, or a tenant that sent slow jobs one at
-- a time would never pay for them.
local function retire(level, tenants, scores)
  call_many('ZREM', KEY.ranking .. level, tenants)
  local clock = level_clock(level)
  if not clock then return false end
  call_many('HDEL', KEY.estimates .. level, tenants)
  call_many('ZADD', KEY.debts .. level, scores)
  local paid = redis.call('ZCOUNT', KEY.debts .. level, '-inf', clock)
  if paid > 0 then
    redis.call('ZREMRANGEBYRANK', KEY.debts .. level, 0, math.min(paid, #tenants + 100) - 1)
  end
  return true
end

-- Moves up to `want` jobs, or about `budget` ms of them, from a level into `claim`.
-- Returns the deposits taken, and whether the level has jobs left.
local function take(claim, level, want, budget)
  local lanes = plan(level, want, budget)
  local records, deposits = {}, 0
  for _, lane in ipairs(lanes) do
    if lane.count > 0 then
      local id = level .. '|' .. lane.tenant
      lane.key = KEY.lane .. id
      -- One more than we take shows whether the lane runs dry.
      local payloads = redis.call('LRANGE', lane.key, -lane.count - 1, -1)
      lane.dry = #payloads <= lane.count
      if lane.dry then lane.count = #payloads end

      local group, header = {id, lane.deposit}, claim.started .. lane.deposit .. ' ' .. id .. '\n'
      for i = 1, lane.count do
        local payload = payloads[#payloads - i + 1]
        group[i + 2] = payload
        records[#records + 1] = claim.token
        records[#records + 1] = header .. payload
        claim.token = claim.token + 1
      end
      if lane.count > 0 then claim.groups[#claim.groups + 1] = group end
      deposits = deposits + lane.count * lane.deposit
    end
  end
  -- The destination first: a script that fails half-way is not rolled back.
  call_many('HSET', claim.key, records)

  local scores, dry, dry_scores = {}, {}, {}
  for _, lane in ipairs(lanes) do
    if lane.key then
      redis.call('LTRIM', lane.key, 0, -lane.count - 1)
      local list = lane.dry and dry_scores or scores
      list[#list + 1] = lane.score + lane.count * lane.deposit
      list[#list + 1] = lane.tenant
      if lane.dry then dry[#dry + 1] = lane.tenant end
    end
  end
  call_many('ZADD', KEY.ranking .. level, scores)
  return deposits, #lanes > 0 and (#dry == 0 or retire(level, dry, dry_scores))
end

-- Applies {lane, ms to add, next deposit} corrections. A refund takes no lane behind the level's
-- clock: a newcomer starts there, and must not wait while old deposits unwind.
local function charge(charges)
  local levels = {}
  for _, entry in ipairs(charges) do
    local level, tenant = string.match(entry[1], '^(.*)|(.*)$')
    local book = levels[level] or {tenants = {}, amounts = {}, deposits = {}}
    if not book.amounts[tenant] then book.tenants[#book.tenants + 1] = tenant end
    book.amounts[tenant] = (book.amounts[tenant] or 0) + entry[2]
    book.deposits[tenant] = entry[3]
    levels[level] = book
  end

  for level, book in pairs(levels) do
    local clock = level_clock(level)
    if clock then
      local ranked = call_many('ZMSCORE', KEY.ranking .. level, book.tenants)
      local scores, estimates = {}, {}
      for i, tenant in ipairs(book.tenants) do
        if ranked[i] then
          scores[#scores + 1] = math.max(clock, ranked[i] + book.amounts[tenant])
          scores[#scores + 1] = tenant
          estimates[#estimates + 1] = tenant
          estimates[#estimates + 1] = book.deposits[tenant]
        else
          local debts = KEY.debts .. level
          local debt = (redis.call('ZSCORE', debts, tenant) or clock) + book.amounts[tenant]
          if debt > clock then redis.call('ZADD', debts, debt, tenant) else redis.call('ZREM', debts, tenant) end
        end
      end
      call_many('ZADD', KEY.ranking .. level, scores)
      call_many('HSET', KEY.estimates .. level, estimates)
    end
  end
end
