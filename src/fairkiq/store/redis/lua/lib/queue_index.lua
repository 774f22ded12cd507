-- Where many queues have work, a claim looks at only a few. The worker's other accounts rest in its
-- own index, from which each claim takes those that are next. queues.lua declares these names.
--
-- A resting account is kept against two clocks of the worker, so that it needs no upkeep: `vtime`,
-- from which leads count, and `time`, the ms that each unit of weight has been due.
--   KEY.index..worker    queue -> {rank, weight, vtime, scale, when it is owed, floor, least surplus},
--                        and "|<rank>" -> the weight of all resting queues of that rank
--   ..':lead', ':floor'  those that have a rank: the highest first, and then by vtime, or by when owed
--   ..':opens'           those that wait for their rate limit, by when
-- A worker hears from KEY.woken of the queues that may have new work. It also goes slowly round
-- KEY.ready, for the work that nobody has announced.
local NEXT, WOKEN, FIRST_ROUND, ROUND, SPARE_ROUND = 12, 100, 100, 2, 16

-- Members of equal score sort by their text.
local function member(value, name) return string.format('%024.6f %s', math.max(value, 0), name) end

local function read_member(text)
  local value, name = string.match(text, '^(%S+) (.*)$')
  return tonumber(value), name
end

local function weight_field(rank) return string.format('|%d', rank) end

local function add_weights(key, weights)
  for rank, change in pairs(weights) do
    if tonumber(redis.call('HINCRBYFLOAT', key, weight_field(rank), change)) < 1e-9 then
      redis.call('HDEL', key, weight_field(rank))
    end
  end
end

-- The queues that this claim is to look at, as a set.
local function choose_queues(index, key, request, accounts)
  local chosen, most = {[request.notified or redis.call('ZRANGE', KEY.ready, '-1', '-1')[1]] = true}, math.min(request.want, NEXT)
  local function choose(names, step)
    for i = 1, #names, step or 1 do chosen[names[i]] = true end
    return names
  end
  for name in pairs(accounts) do chosen[name] = true end
  choose(index.served)
  choose(redis.call('ZRANGE', key .. ':opens', '-inf', now(), 'BYSCORE', 'LIMIT', 0, NEXT))
  for _, text in ipairs(redis.call('ZRANGE', key .. ':lead', 0, most)) do chosen[select(2, read_member(text))] = true end
  for _, text in ipairs(redis.call('ZRANGE', key .. ':floor', 0, most)) do
    local owed_at, name = read_member(text)
    if owed_at > index.time then break end
    chosen[name] = true
  end

  local woken = choose(redis.call('ZRANGE', KEY.woken, '(' .. index.heard, '+inf', 'BYSCORE', 'LIMIT', 0, WOKEN, 'WITHSCORES'), 2)
  local count = index.is_new and FIRST_ROUND or index.has_passed and SPARE_ROUND or ROUND
  local is_round_over = #choose(redis.call('ZRANGE', KEY.ready, index.round, index.round + count - 1, 'REV')) < count
  index.heard, index.round = woken[#woken] or index.heard, is_round_over and 0 or index.round + count
  index.is_new = index.is_new and not is_round_over
  return chosen, index.is_new or #woken == 2 * WOKEN
end

-- Takes the queues that are next out of the index, and puts their accounts in `accounts`. Returns their
-- names. The claim gets the `index`, and what it must know of the queues that stay `resting`.
function wake_queues(claim, index, request, accounts)
  local key = KEY.index .. claim.worker
  index = index or {
    vtime = 0, time = 1e9, served = {}, round = 0, is_new = true, -- refunds can turn `time` back
    heard = redis.call('ZRANGE', KEY.woken, '-1', '-1', 'WITHSCORES')[2] or '0',
  }
  local chosen, has_unseen = choose_queues(index, key, request, accounts)
  local names, leads, floors, weights = {}, {}, {}, {}
  for name in pairs(chosen) do names[#names + 1] = name end
  table.sort(names)
  for i, packed in ipairs(call_many('HMGET', key, names)) do
    if packed then
      local name, rank, weight, vtime, scale, owed_at, floor, least = names[i], unpack(cmsgpack.unpack(packed))
      local surplus = math.max((owed_at - index.time) * floor * weight, least)
      accounts[name] = {math.max(vtime - index.vtime, 0) * weight, scale, surplus, floor}
      if rank then
        leads[#leads + 1], floors[#floors + 1] = member(vtime, name), member(owed_at, name)
        weights[rank] = (weights[rank] or 0) - weight
      end
    end
  end
  call_many('HDEL', key, names)
  call_many('ZREM', key .. ':lead', leads)
  call_many('ZREM', key .. ':floor', floors)
  call_many('ZREM', key .. ':opens', names)
  add_weights(key, weights)

  local first = redis.call('ZRANGE', key .. ':lead', '0', '0', 'WITHSCORES')
  local rank = first[1] and -first[2]
  claim.index, claim.has_unseen = index, has_unseen
  claim.resting = rank and {
    rank = rank, vtime = math.max(read_member(first[1]) - index.vtime, 0),
    weight = tonumber(redis.call('HGET', key, weight_field(rank))) or 0,
  }
  claim.wake_at = tonumber(redis.call('ZRANGE', key .. ':opens', '0', '0', 'WITHSCORES')[2]) or math.huge
  return names
end

-- Puts them back. The claim has moved the worker's clocks on by `vtime` and `time`.
function rest_queues(claim, queues, accounts, vtime, time)
  local index, key, fresh = claim.index, KEY.index .. claim.worker, new_account()
  index.vtime, index.time, index.served, index.has_passed = index.vtime + vtime, index.time + time, {}, claim.has_passed
  local fields, leads, floors, weights = {}, {}, {}, {}
  for _, queue in ipairs(queues) do
    local name, weight, rank = queue.name, queue.weight, queue.passed and queue.first_rank or queue.rank or false
    local lead, scale, surplus, floor = unpack(accounts[name] or fresh)
    local own_vtime, owed_at = index.vtime + lead / weight, index.time + surplus / (floor * weight)
    local least = rank and -MAX_OWED or math.min(surplus, 0) -- with no work, it comes to be owed no more
    fields[#fields + 1], fields[#fields + 2] = name, cmsgpack.pack({rank, weight, own_vtime, scale, owed_at, floor, least})
    if rank then
      leads[#leads + 1], leads[#leads + 2] = -rank, member(own_vtime, name)
      floors[#floors + 1], floors[#floors + 2] = -rank, member(owed_at, name)
      weights[rank] = (weights[rank] or 0) + weight
    elseif queue.opens_at then
      redis.call('ZADD', key .. ':opens', queue.opens_at, name)
    end
    -- Its quick jobs may go on in spare slots while the queues that are next have only slow ones.
    if queue.was_served and claim.has_passed then index.served[#index.served + 1] = name end
  end
  call_many('HSET', key, fields)
  call_many('ZADD', key .. ':lead', leads)
  call_many('ZADD', key .. ':floor', floors)
  add_weights(key, weights)
  redis.call('HSET', KEY.worker .. claim.worker, 'index', cmsgpack.pack(index))
end
