#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, then the groups of lib/admission.lua. Returns their refusals.
-- A number that this sender has used before marks a resend, which stores nothing.
--include admission

local receipt = KEY.sent .. ARGV[1]
local last_number, last_refused = string.match(redis.call('GET', receipt) or '0', '^(%d+)(.*)$')
if tonumber(ARGV[2]) <= tonumber(last_number) then
  redis.call('EXPIRE', receipt, 300) -- a write, so that a WAIT on this connection covers the first
  return last_refused
end

local refused = admit_groups(3)
redis.call('SET', receipt, ARGV[2] .. refused, 'EX', 300)
return refused
