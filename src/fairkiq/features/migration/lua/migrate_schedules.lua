#!lua
-- Enters the schedules that were added at run time in their tenants' indexes.
--
-- Request: app, tenants {a schedule's name: its tenant}.
--include schedules

for name, tenant in pairs(request.tenants) do
  local is_known = redis.call('HEXISTS', KEY.owners .. request.app, name) == 1
  if redis.call('ZSCORE', ticks, name) and not (is_known or redis.call('ZSCORE', declared, name)) then
    set_schedule_owner(name, tenant)
  end
end
return 1
