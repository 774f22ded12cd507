#!lua flags=allow-oom
-- Stores the schedules in a worker's code, and forgets those that no worker has declared lately.
--
-- Request: app, schedules [{name, first tick, former names}], starting, forget_after (seconds).
-- Then their entries.
--include schedules
--include steady

local LIVE = 25

local function call_in(entry) return string.match(entry or '', '"args":.*') end

-- A schedule that a deploy has renamed goes on from where it was.
local function inherit_tick(name, entry, former_names)
  for _, former in ipairs(former_names) do
    if call_in(redis.call('HGET', entries, former)) == call_in(entry) then
      redis.call('ZADD', ticks, 'GT', redis.call('ZSCORE', ticks, former), name)
    end
  end
end

for i, schedule in ipairs(request.schedules) do
  local name, entry = schedule[1], ARGV[i + 1]
  if not redis.call('ZSCORE', ticks, name) then inherit_tick(name, entry, schedule[3]) end
  -- The worker that started last has its way, for as long as any live one agrees with it.
  local is_live = (tonumber(redis.call('ZSCORE', declared, name)) or 0) > now() - LIVE
  if request.starting or not is_live or timing_of(entry) == timing_of(redis.call('HGET', entries, name)) then
    set_schedule(name, entry, schedule[2])
    redis.call('ZADD', declared, now(), name)
  end
end
if redis.call('EXISTS', declared) == 0 then return 1 end

-- Just after a time with no workers, those that have a schedule may be yet to start.
local since, long_ago = steady_since('declared ' .. request.app, LIVE), now() - request.forget_after
if tonumber(since) <= long_ago then
  for _, name in ipairs(redis.call('ZRANGE', declared, '-inf', long_ago, 'BYSCORE', 'LIMIT', 0, 200)) do
    remove_schedule(name)
  end
end
return 1
