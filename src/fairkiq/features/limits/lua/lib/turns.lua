-- A tenant's cap covers all of its queues, but the worker that frees a place would always take it
-- again for its own. So once a second the place is kept, briefly, for a queue that it does not
-- serve, if that has work of the same priority or higher.
--include lanes

local TURN_LASTS, TURN_EVERY_MS = 0.1, 1000

local function offer_turn(worker, scope)
  if redis.call('EXISTS', KEY.turn .. scope) == 1 then return end
  if redis.call('EXISTS', KEY.worker .. worker) == 0 then return end -- the dead take nothing
  local own, best, others = -math.huge, -math.huge, {}
  for _, lane in ipairs(by_prefix(KEY.lanes, scope, nil, 100)) do
    local _, _, queue, priority = parse_lane(lane)
    priority = tonumber(priority)
    if redis.call('HEXISTS', KEY.worker .. worker, 'queue:' .. queue) == 1 then
      own = math.max(own, priority)
    elseif priority >= best then
      if priority > best then best, others = priority, {} end
      others[#others + 1] = queue
    end
  end
  if #others > 0 and best >= own then
    local queue = others[math.floor(now() * 1e6) % #others + 1]
    local turn = string.format('%.6f %s', now() + TURN_LASTS, queue)
    redis.call('SET', KEY.turn .. scope, turn, 'PX', TURN_EVERY_MS)
  end
end

-- When this queue may next use the scope's places, if it is another queue's turn.
local function waits_for_turn(scope, queue)
  local ends, favoured = string.match(redis.call('GET', KEY.turn .. scope) or '', '^(%S+) (.*)$')
  return ends and favoured ~= queue and tonumber(ends) > now() and tonumber(ends) or nil
end
