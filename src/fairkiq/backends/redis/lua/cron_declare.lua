#!lua flags=allow-oom
-- Stores the schedules in a worker's code, and forgets those that no worker has declared lately.
--
-- Request: app, schedules [{name, first tick}], forget_after (seconds; may be absent).
-- Then their entries.
--include schedules

for i, schedule in ipairs(request.schedules) do
  set_schedule(schedule[1], ARGV[i + 1], schedule[2])
  redis.call('ZADD', declared, now(), schedule[1])
end
if request.forget_after then
  for _, name in ipairs(redis.call('ZRANGE', declared, '-inf', now() - request.forget_after, 'BYSCORE', 'LIMIT', 0, 200)) do
    remove_schedule(name)
  end
end
return 1
