-- A worker's queues. The rivals are those whose work has the highest priority.
--
-- Workers serve different queues at different weights, so each keeps its own account of the queues
-- that it has lately served. An account is a list:
--   lead     how far the clock of its lanes has advanced beyond the rival that is furthest behind
--   scale    the virtual time that each ms cost its lanes, in its latest turn
--   surplus  how many more ms the queue has had than its floor. Below zero, it is owed time
--   floor    the part of its weight's share that it keeps, whatever the tenants' shares are
--include limits

local SLOW = 1000 -- the highest estimated cost, and that of a lane until one of its jobs has ended
local FLOOR, MAX_OWED = 0.2, 1000

-- Lua makes a script's functions anew in each call, and a queue that is alone needs none of these.
local weigh_rival, set_floors, count_queues, correct_accounts, next_turn, charge_turn, accrue_floors, close_accounts
local function load_accounts()
  --include accounts
end

local function new_account() return {0, 1, 0, FLOOR} end

local wake_queues, rest_queues
local function load_queue_index()
  --include queue_index
end

-- The names of the queues to look at, and the highest priority of each that has work. While few have
-- work, those are all that do or that have an account.
local function queues_in_view(claim, request, accounts, index)
  local names, priorities, most = {}, {}, index and MANY_QUEUES or 2 * MANY_QUEUES
  local ready = redis.call('ZRANGE', KEY.ready, '0', string.format('%d', most), 'WITHSCORES')
  if #ready > 2 * most then
    load_queue_index()
    names = wake_queues(claim, index and cmsgpack.unpack(index), request, accounts)
    for i, priority in ipairs(call_many('ZMSCORE', KEY.ready, names)) do priorities[names[i]] = tonumber(priority) end
    return names, priorities
  end
  if index then forget_queue_index(claim.worker) end
  for i = 1, #ready / 2 do names[i], priorities[ready[2 * i - 1]] = ready[2 * i - 1], tonumber(ready[2 * i]) end
  for name in pairs(accounts) do
    if not priorities[name] then names[#names + 1] = name end
  end
  return names, priorities
end

-- How far a level has advanced since its clock was `before`. Lanes that come for one turn and leave
-- never move the clock. So where nearly all are new, the virtual time `of_leavers` counts instead.
local function level_advance(level, before, of_leavers)
  local advance = level_clock(level) - before
  if of_leavers == 0 then return advance end
  local lanes = redis.call('ZCARD', KEY.ranking .. level)
  return advance + (redis.call('HLEN', KEY.estimates .. level) * 10 < lanes and of_leavers / (lanes + 1) or 0)
end

-- A queue that this worker could take a job from has a `rank`. Idle ones are never looked at.
-- request.slow counts each queue's running jobs that are slow.
local function load_queues(claim, request, accounts, index)
  local names, priorities = queues_in_view(claim, request, accounts, index)
  local fields, queues, fresh, slow = {}, {}, new_account(), request.slow
  for i = 1, #names do fields[i] = 'queue:' .. names[i] end
  for i, served in ipairs(call_many('HMGET', KEY.worker .. claim.worker, fields)) do
    if served then -- a weight, or under strict order a position
      local name, weight = names[i], tonumber(served)
      local account, priority, room, opens_at = accounts[name] or fresh, priorities[name]
      if priority and has_rules() then
        room, opens_at = queue_room(name, 1)
        claim.wake_at, priority = math.min(claim.wake_at, opens_at or math.huge), room > 0 and priority
      end
      local rank = priority and (claim.strict and -weight or priority)
      queues[#queues + 1] = {
        name = name, weight = weight, lanes = 1, priority = priority, level = false, share = 0, is_rival = false,
        rank = rank, first_rank = rank, opens_at = opens_at,
        lead = account[1], scale = account[2], surplus = account[3], floor = account[4],
        correction = 0, unsettled = SLOW * (slow and slow[name] or 0),
      }
    end
  end
  return queues
end

local function find_rivals(claim, queues)
  local rivals = {rank = -math.huge, weight = 0, time = 0, levels = {}, counts = {}}
  for _, queue in ipairs(queues) do rivals.rank = math.max(rivals.rank, queue.rank or -math.huge) end
  -- A resting queue is not passed over, except in the search for a job that may have a spare slot.
  local resting = claim.resting
  if resting and (resting.rank == rivals.rank or resting.rank > rivals.rank and not claim.has_passed) then
    rivals.rank, rivals.weight, rivals.resting = resting.rank, resting.weight, resting
  end
  for _, queue in ipairs(queues) do
    if queue.rank == rivals.rank then
      rivals[#rivals + 1], queue.level = queue, string.format('%s|%d', queue.name, queue.priority)
      if claim.keeps_accounts then weigh_rival(queue, rivals) end
    end
  end
  if claim.keeps_accounts then set_floors(queues, rivals) end
  claim.rivals, claim.is_contested = rivals, #rivals > 1 or rivals.resting
end
