-- Since when something has kept happening, such as beats. KEY.steady has "<since> <until>" for
-- each. It does not expire, since a Redis that is short of memory may evict what does.
--include basics

-- Notes that it happens now. If it has not again within `gap` seconds, it starts anew.
local function steady_since(name, gap)
  local since, ends = string.match(redis.call('HGET', KEY.steady, name) or '', '^(%S+) (%S+)$')
  if not since or tonumber(ends) < now() then since = string.format('%.6f', now()) end
  if redis.call('EXISTS', KEY.leases) == 1 then -- it goes with the last lease; see restore.lua
    redis.call('HSET', KEY.steady, name, string.format('%s %.6f', since, now() + gap))
  end
  return since
end
