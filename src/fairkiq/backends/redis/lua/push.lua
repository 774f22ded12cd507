#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, then any number of groups: destination, due, count, payloads...
--   due is "" for now, "+seconds" for a delay, or epoch seconds.
-- A number that this sender has used before marks a resend, which stores nothing.
--include lanes

local receipt = KEY.sent .. ARGV[1]
if tonumber(ARGV[2]) <= tonumber(redis.call('GET', receipt) or 0) then return 0 end

local at = 3
while ARGV[at] do
  local destination, due, first, last = ARGV[at], ARGV[at + 1], at + 3, at + 2 + ARGV[at + 2]
  local time = due ~= '' and tonumber(due) + (string.sub(due, 1, 1) == '+' and now() or 0)
  if time and time > now() then
    local members = {}
    for i = first, last do
      -- A microsecond apart, since Redis orders equal scores by their text.
      members[#members + 1] = time + (i - first) / 1e6
      members[#members + 1] = ARGV[i]
    end
    call_many('ZADD', KEY.schedule, members)
  else
    deliver(destination, ARGV, first, last)
  end
  at = last + 1
end

redis.call('SET', receipt, ARGV[2], 'EX', 300)
return 1
