#!lua flags=allow-oom
-- Stores the schedules in a worker's code, and forgets those that no worker has declared lately.
--
-- Request: app, schedules [{name, first tick}], starting, forget_after (seconds; may be absent).
-- Then their entries.
--include schedules

local LIVE = 25
for i, schedule in ipairs(request.schedules) do
  local name, entry = schedule[1], ARGV[i + 1]
  -- The worker that started last has its way, for as long as any live one agrees with it.
  local is_live = (tonumber(redis.call('ZSCORE', declared, name)) or 0) > now() - LIVE
  if request.starting or not is_live or timing_of(entry) == timing_of(redis.call('HGET', entries, name)) then
    set_schedule(name, entry, schedule[2])
    redis.call('ZADD', declared, now(), name)
  end
end
if request.forget_after then
  for _, name in ipairs(redis.call('ZRANGE', declared, '-inf', now() - request.forget_after, 'BYSCORE', 'LIMIT', 0, 200)) do
    remove_schedule(name)
  end
end
return 1
