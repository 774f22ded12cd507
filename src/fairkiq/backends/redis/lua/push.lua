#!lua
-- Stores new jobs. A full Redis refuses the whole script, so there is no partial write.
--
-- ARGV: sender, number, then any number of groups: destination, due, count, payloads...
--   due is "" for now, "+seconds" for a delay, or epoch seconds.
-- A number that this sender has used before marks a resend, which stores nothing.
-- Returns the positions, from 0 and as text, of the jobs that max_backlog refused.
--include lanes
--include backlog

local receipt = KEY.sent .. ARGV[1]
local last_number, last_refused = string.match(redis.call('GET', receipt) or '0', '^(%d+)(.*)$')
if tonumber(ARGV[2]) <= tonumber(last_number) then return last_refused end

local at, position, refused = 3, 0, {''}
while ARGV[at] do
  local destination, due, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local tenant, _, queue = parse_lane(destination)
  local time = due ~= '' and tonumber(due) + (string.sub(due, 1, 1) == '+' and now() or 0)
  local later = time and time > now()
  local room = tenant and tenant ~= '' and is_governed() and backlog_room(tenant, queue, count) or count
  if later and room > 0 then room = count end -- they add nothing to the backlog yet
  for i = room, count - 1 do refused[#refused + 1] = position + i end

  local first, last = at + 3, at + 2 + room
  if later then
    local members = {}
    for i = first, last do
      -- A microsecond apart, since Redis orders equal scores by their text.
      members[#members + 1], members[#members + 2] = time + (position + i - first) / 1e6, ARGV[i]
    end
    call_many('ZADD', KEY.schedule, members)
  else
    deliver(destination, ARGV, first, last)
  end
  at, position = first + count, position + count
end

refused = table.concat(refused, ' ')
redis.call('SET', receipt, ARGV[2] .. refused, 'EX', 300)
return refused
