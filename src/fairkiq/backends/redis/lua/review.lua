#!lua flags=allow-oom
-- Hands out held groups that are due for review, and books their next one, so that only one
-- worker asks and a worker that dies strands none.
--
-- ARGV: seconds until the next review, queues... Returns the groups.
--include basics

local MOST = 20
local due = {}
if redis.call('EXISTS', KEY.holds) == 0 then return due end

for i = 2, #ARGV do
  local reviews = KEY.reviews .. ARGV[i]
  for _, group in ipairs(redis.call('ZRANGE', reviews, '-inf', now(), 'BYSCORE', 'LIMIT', 0, MOST)) do
    redis.call('ZADD', reviews, now() + ARGV[1], group)
    due[#due + 1] = group
  end
end
return due
