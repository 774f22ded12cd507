#!lua
-- Enqueues a schedule's jobs and moves it to its next tick, if nobody else has yet.
--
-- Request: app, name, tick, next_tick. Then the groups of lib/admission.lua.
-- Returns their refusals, or nil if the tick is not the schedule's any more.
--include schedules
--include admission

if tonumber(redis.call('ZSCORE', ticks, request.name)) ~= request.tick then return nil end
local refused = admit_groups(2)
redis.call('ZADD', ticks, request.next_tick, request.name)
redis.call('DEL', KEY.firing .. request.app .. '|' .. request.name)
return refused
