-- Chooses between rivals. One that is below its floor goes first, and otherwise the one whose lanes
-- are furthest behind. queues.lua describes the accounts, and declares these names.
local FADE = 0.9
local MAX_UNCONTENDED_LEAD = 3000
local MAX_LANES, FEW_LANES = 1000, 8

local time_due = 0 -- to each unit of the rivals' weight, in this call

local function is_resting_rival(claim, lane)
  local _, _, queue, priority = parse_lane(lane)
  return tonumber(priority) == claim.rivals.rank and redis.call('HEXISTS', KEY.index .. claim.worker, queue) == 1
    and cmsgpack.unpack(redis.call('HGET', KEY.index .. claim.worker, queue))[1] == claim.rivals.rank
end

-- In how many queues the tenant has work that this worker could take now. That takes a look at each
-- of its lanes, so a worker counts a tenant with many only once a second.
function count_queues(claim, tenant)
  local rivals, counted = claim.rivals, KEY.counted .. claim.worker
  local field = tenant .. '|' .. rivals[1].priority
  local count = rivals.counts[tenant] or tonumber(redis.call('HGET', counted, field))
  if not count then
    local lanes = by_prefix(KEY.lanes, tenant .. '|', nil, MAX_LANES)
    count = 0
    for _, lane in ipairs(lanes) do
      local level = string.sub(lane, #tenant + 2)
      local is_rival = rivals.levels[level] or rivals.resting and is_resting_rival(claim, lane)
      if is_rival and (not has_rules() or redis.call('ZSCORE', KEY.ranking .. level, tenant)) then
        count = count + 1
      end
    end
    if #lanes > FEW_LANES then
      redis.call('HSET', counted, field, count)
      redis.call('EXPIRE', counted, 1, 'NX')
    end
  end
  rivals.counts[tenant] = count
  return math.max(count, 1)
end

function weigh_rival(queue, rivals)
  local ranking, refundable = KEY.ranking .. queue.level, queue.unsettled * queue.scale
  rivals.weight, rivals.levels[queue.level] = rivals.weight + queue.weight, true
  queue.lanes = redis.call('ZCARD', ranking)
  queue.floor = queue.lanes == 1 and redis.call('ZSCORE', ranking, '') and 1 or FLOOR
  -- A tenant that joins a queue owes nothing for what others have done there.
  if queue.lanes > 1 and queue.lead > refundable + SLOW then
    local first = redis.call('ZRANGE', ranking, '0', '0')[1]
    if redis.call('HEXISTS', KEY.estimates .. queue.level, first) == 0 then queue.lead = refundable end
  end
end

-- A queue's `share` is the part of the rivals' time that is its floor, or would be if it had work.
function set_floors(queues, rivals)
  for _, queue in ipairs(queues) do
    queue.is_rival = queue.rank == rivals.rank
    queue.share = queue.floor * queue.weight / (rivals.weight + (queue.is_rival and 0 or queue.weight))
  end
end

-- A queue with no work can wear off a surplus, but is never owed.
local function set_surplus(queue, surplus) queue.surplus = queue.is_rival and surplus or math.max(surplus, 0) end

-- Gives each queue its share of the `time` that the rivals have taken in this call.
function accrue_floors(queues, rivals)
  if rivals.time == 0 then return end
  time_due = time_due + rivals.time / rivals.weight
  for _, queue in ipairs(queues) do set_surplus(queue, queue.surplus - rivals.time * queue.share) end
end

-- Takes in the corrections of charges.lua, but for those of a priority that a queue has left. A queue
-- that starts afresh has no part in its rivals' refunds, and its own refund leaves none owed,
-- since that is mostly for the guesses of new lanes. One with no tenants has a single lane.
function correct_accounts(queues, rivals, corrections)
  local named, time = {}, 0
  for _, queue in ipairs(queues) do named[queue.name] = queue end
  for level, correction in pairs(corrections) do
    local queue = named[correction.queue]
    if queue and (queue.level or level) == level then
      queue.lead, queue.correction = math.max(queue.lead + correction.advance, 0), queue.correction + correction.time
    end
  end
  for _, queue in ipairs(rivals) do time = time + queue.correction end
  if time ~= 0 then time_due = time_due + time / rivals.weight end
  for _, queue in ipairs(queues) do
    local own, floor = queue.correction, time * queue.share
    local surplus = queue.surplus + own - (queue.surplus == 0 and math.max(floor, 0) or floor)
    set_surplus(queue, own < 0 and queue.floor < 1 and math.max(surplus, math.min(queue.surplus, 0)) or surplus)
  end
end

-- The rival with the lowest virtual time, and the virtual time of the next.
local function furthest_behind(rivals)
  local behind, lowest, second = nil, math.huge, math.huge
  for _, queue in ipairs(rivals) do
    local vtime = queue.lead / queue.weight
    if vtime < lowest then behind, lowest, second = queue, vtime, lowest elseif vtime < second then second = vtime end
  end
  return behind, second
end

-- The next turn: its `queue`, whether that `is_owed`, the `lag` in virtual time that its lanes may
-- make up together, and the `time` that it may take until another is owed.
function next_turn(rivals)
  local queue, second = furthest_behind(rivals)
  local owed, soonest, time = nil, 0, math.huge
  for _, rival in ipairs(rivals) do
    local owed_in = rival.surplus / rival.share - rivals.time
    local wins_tie = owed_in == soonest and (not owed or rival.lanes < owed.lanes)
    if owed_in < soonest or wins_tie then owed, soonest = rival, owed_in end
    if owed_in < time and rival ~= queue then time = owed_in end
  end
  if owed then return {queue = owed, is_owed = true, lag = 0, time = 0} end
  return {queue = queue, lag = (second * queue.weight - queue.lead) * queue.lanes, time = time}
end

local function faded(amount, kept) return amount > kept and kept + (amount - kept) * FADE or amount end

-- A turn that one rule gives fades what the other rule holds against the queue. Otherwise one that
-- had lived on its floor for an hour would be passed over long after the overload. What may yet be
-- refunded is kept.
function charge_turn(rivals, turn)
  local queue, costs = turn.queue, turn.costs
  if turn.is_owed then
    queue.lead = faded(queue.lead, queue.unsettled * queue.scale)
  else
    queue.surplus = faded(queue.surplus, queue.unsettled + rivals.time * queue.share)
  end
  queue.lead, queue.scale = queue.lead + turn.advance, turn.vtime / costs
  queue.surplus, queue.unsettled, rivals.time = queue.surplus + costs, queue.unsettled + costs, rivals.time + costs
end

-- The accounts for the next call, which count from the rival that is furthest behind. With no rival
-- they count from `last_vtime`, since queues may be parked behind one tenant's limit.
-- It also returns how far that clock has moved, and the time that each unit of weight was due.
function close_accounts(queues, rivals, last_vtime)
  local accounts, behind = {}, furthest_behind(rivals)
  local clock = math.min(behind and behind.lead / behind.weight or math.huge, rivals.resting and rivals.resting.vtime or math.huge)
  local most = math.huge
  if clock == math.huge then
    if redis.call('EXISTS', KEY.lanes) == 0 then return accounts, 0, 0 end
    clock, most = last_vtime, MAX_UNCONTENDED_LEAD
  end
  accrue_floors(queues, rivals)
  for _, queue in ipairs(queues) do
    local lead = math.min(queue.lead - clock * queue.weight, most * queue.weight)
    local surplus = math.max(queue.surplus, -MAX_OWED) -- more is owed only while long jobs hold the slots
    if lead > 0.001 or surplus ~= 0 then
      accounts[queue.name] = {math.max(lead, 0), queue.scale, surplus, queue.floor}
    end
  end
  return accounts, clock, time_due
end
