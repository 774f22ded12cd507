-- Keeps a worker's last slots from slow jobs, so that a newcomer can start at once. That applies
-- while more than one tenant has had jobs lately, and KEY.recent has the latest two.
--include basics

local RECENT = 600

-- `room` is how many more slow jobs the worker may start, and `running` has the tenants that are
-- running there. `is_slow` has what the worker knows better than the estimates, by "tenant|queue".
-- Both may be absent if it wants no more jobs than there is room for.
local function spare_slots(room, running, is_slow)
  local spare = {room = room, is_slow = is_slow, running = {}, count = running and #running or 0, noted = {}}
  for i = 1, spare.count do spare.running[running[i]] = true end
  return spare
end

local function note_tenant(spare, tenant)
  if tenant and not spare.noted[2] and tenant ~= spare.noted[1] then
    spare.noted[#spare.noted + 1] = tenant
    redis.call('ZADD', KEY.recent, now(), tenant)
    redis.call('ZREMRANGEBYRANK', KEY.recent, 0, -3)
    redis.call('EXPIRE', KEY.recent, RECENT)
  end
end

-- How many of `want` jobs may be slow ones of tenants that are running already; nil for all.
-- Every lane begins as a slow one, so this hears of each tenant that arrives.
local function room_for_slow_jobs(spare, waiting, want)
  note_tenant(spare, waiting[1])
  note_tenant(spare, waiting[2])
  if spare.room >= want then return end
  for tenant in pairs(spare.running) do note_tenant(spare, tenant) end
  local is_shared = spare.noted[2] or redis.call('ZCOUNT', KEY.recent, now() - RECENT, '+inf') > 1
  return is_shared and math.max(spare.room, 0) or nil
end
