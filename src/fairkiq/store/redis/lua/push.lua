#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, the ids of the bodies that were written just before, and then the groups of
-- lib/admission.lua. Returns their rejections.
-- A number that this sender has used before marks a resend, which stores nothing.
local FORMAT = 2
local receipt, rejected, bodies = KEY.sent .. ARGV[1], '', {}
for id in string.gmatch(ARGV[3], '%x+') do bodies[#bodies + 1] = KEY.body .. id end

local stored = redis.call('MGET', receipt, KEY.format)
local last, format = stored[1] or '0', tonumber(stored[2]) or FORMAT -- its number, and then its rejections
if format > FORMAT then
  rejected = redis.error_reply('FORMAT ' .. format)
elseif ARGV[2] + 0 <= (tonumber(last) or string.match(last, '^%d+') + 0) then
  redis.call('EXPIRE', receipt, 300) -- a write, so that a WAIT on this connection covers the first
  rejected = string.match(last, '^%d+(.*)$')
elseif bodies[1] and redis.call('EXISTS', unpack(bodies)) < #bodies then
  rejected = redis.error_reply('OOM a body was refused or evicted')
else
  -- The store's workers are of 0.2, which knows nothing of bodies.
  for i = 7, format == 1 and bodies[1] and #ARGV or 0 do
    local start, id, middle, rest = string.match(ARGV[i], '^({"fairkiq":{"ties":"[^"]*) v2 body=(%x+)(.-,"args":)null(.*)$')
    if id then ARGV[i] = start .. middle .. redis.call('GET', KEY.body .. id) .. rest end
  end

  -- Lua makes the library's functions anew in each call, which takes longer than a push. An ordinary
  -- job that joins others in a lane needs none of them, unless a rule may cover its tenant.
  local has_joined = #ARGV == 7 and ARGV[5] == ''
    and string.byte(ARGV[7], 3) ~= 102 and #ARGV[7] < 32000 -- the f of a payload with a header
    and (string.byte(ARGV[4]) == 124 or redis.call('EXISTS', KEY.rules, KEY.plans) == 0) -- | for no tenant
    and redis.call('LPUSHX', KEY.lane .. ARGV[4], ARGV[7]) > 0
  if not has_joined then
    --include admission
    rejected = admit_groups(4)
  end
  redis.call('SET', receipt, ARGV[2] .. rejected, 'EX', '300')
end

for _, body in ipairs(bodies) do -- one that still expires has no job
  if redis.call('PTTL', body) > 0 then redis.call('UNLINK', body) end
end
return rejected
