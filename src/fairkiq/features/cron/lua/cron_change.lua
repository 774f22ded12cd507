#!lua flags=allow-oom
-- Adds or replaces a schedule at run time, or with no entry removes it.
--
-- Request: app, name, tenant, first_tick. Then the entry.
-- Returns -1 for a schedule that code declares, else 1 if it was done. An addition that is not
-- done needs a newer first tick.
--include schedules

if redis.call('ZSCORE', declared, request.name) then return -1 end
if not ARGV[2] then return remove_schedule(request.name) end
if not set_schedule(request.name, ARGV[2], request.first_tick) then return 0 end
set_schedule_owner(request.name, request.tenant)
return 1
