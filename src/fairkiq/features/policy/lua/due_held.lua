#!lua flags=allow-oom
-- Hands out held groups that are due for review, and books their next one, so that only one
-- worker asks and a worker that dies strands none.
--
-- Request: queues, again_in (seconds), sooner {group: seconds from now, if that is earlier}.
-- Returns the groups.
--include holds

local MOST = 20 -- for each queue
local due = {}
if redis.call('EXISTS', KEY.holds) == 0 then return due end

local request = cjson.decode(ARGV[1])
for group, delay in pairs(request.sooner) do
  local _, queue = parse_group(group)
  redis.call('ZADD', KEY.reviews .. queue, 'XX', 'LT', now() + delay, group)
end
for _, queue in ipairs(request.queues) do
  local reviews = KEY.reviews .. queue
  for _, group in ipairs(redis.call('ZRANGE', reviews, '-inf', now(), 'BYSCORE', 'LIMIT', 0, MOST)) do
    redis.call('ZADD', reviews, now() + request.again_in, group)
    due[#due + 1] = group
  end
end
return due
