#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, then the groups of lib/admission.lua. Returns their refusals.
-- A number that this sender has used before marks a resend, which stores nothing. Even that
-- writes, so that a WAIT on this connection covers the first.
local receipt = KEY.sent .. ARGV[1]
local last = redis.call('SET', receipt, ARGV[2], 'EX', '300', 'GET') or '0'
local last_number, last_refused = last, ''
if not tonumber(last) then last_number, last_refused = string.match(last, '^(%d+)(.*)$') end
if tonumber(ARGV[2]) <= tonumber(last_number) then
  redis.call('SET', receipt, last, 'EX', '300')
  return last_refused
end

-- Lua makes the functions below anew in each call, which takes longer than the push. An ordinary
-- job that joins others in a lane, in a store that has no rules, needs none of them.
if #ARGV == 6 and ARGV[4] == '' and string.byte(ARGV[6], 3) ~= 102 -- the f of a tied payload
  and (string.byte(ARGV[3]) == 124 or redis.call('EXISTS', KEY.rules) == 0) -- | is no tenant
  and redis.call('LPUSHX', KEY.lane .. ARGV[3], ARGV[6]) > 0 then
  return ''
end

--include admission
local refused = admit_groups(3)
if refused ~= '' then redis.call('SET', receipt, ARGV[2] .. refused, 'EX', '300') end
return refused
