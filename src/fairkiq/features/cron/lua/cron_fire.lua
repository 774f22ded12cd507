#!lua
-- Enqueues a schedule's jobs and moves it to its next tick, if nobody else has yet.
--
-- Request: app, name, marks, tick, next_tick. Then the groups of lib/admission.lua.
-- Returns their rejections, or nil if the tick is not the schedule's any more.
--include schedules
--include admission

local MARKS_LAST = 3600
if tonumber(redis.call('ZSCORE', ticks, request.name)) ~= request.tick then return nil end

-- While a deploy lasts, old and new code may know one schedule by two names.
local marks, next_tick, rejected = KEY.fired .. request.app .. '|', request.tick, nil
for _, mark in ipairs(request.marks) do
  next_tick = math.max(next_tick, tonumber(redis.call('GET', marks .. mark)) or 0)
end
if next_tick == request.tick then next_tick, rejected = request.next_tick, admit_groups(2) end
for _, mark in ipairs(request.marks) do redis.call('SET', marks .. mark, next_tick, 'EX', MARKS_LAST) end
redis.call('ZADD', ticks, next_tick, request.name)
redis.call('DEL', KEY.firing .. request.app .. '|' .. request.name)
return rejected
