#!lua flags=allow-oom
-- Lets one worker at a time migrate. KEY.migration is there until that is done, and reads
-- "<until when> <whose turn it is>". Every step is safe to repeat, so this only saves work.
--
-- ARGV: who asks, seconds. Returns 1 if it has the turn, 0 if another has, or nil if it is done.
--include basics

local turn = redis.call('GET', KEY.migration)
if not turn then return nil end
local ends, owner = string.match(turn, '^(%S+) (%S+)$')
if owner and owner ~= ARGV[1] and tonumber(ends) > now() then return 0 end
redis.call('SET', KEY.migration, string.format('%.6f %s', now() + ARGV[2], ARGV[1]))
return 1
