#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, then the groups of lib/admission.lua. Returns their rejections.
-- A number that this sender has used before marks a resend, which stores nothing.
local receipt = KEY.sent .. ARGV[1]
local last = redis.call('GET', receipt) or '0' -- its number, and then its rejections
if ARGV[2] + 0 <= (tonumber(last) or string.match(last, '^%d+') + 0) then
  redis.call('EXPIRE', receipt, 300) -- a write, so that a WAIT on this connection covers the first
  return string.match(last, '^%d+(.*)$')
end

-- Lua makes the library's functions anew in each call, which takes longer than a push. An ordinary
-- job that joins others in a lane needs none of them, unless a rule may cover its tenant.
local rejected = ''
local has_joined = #ARGV == 6 and ARGV[4] == ''
  and string.byte(ARGV[6], 3) ~= 102 -- the f of a payload with a header
  and (string.byte(ARGV[3]) == 124 or redis.call('EXISTS', KEY.rules) == 0) -- | for no tenant
  and redis.call('LPUSHX', KEY.lane .. ARGV[3], ARGV[6]) > 0
if not has_joined then
--include admission
  rejected = admit_groups(3)
end
redis.call('SET', receipt, ARGV[2] .. rejected, 'EX', '300')
return rejected
