#!lua
-- Adds to the history of the last minutes, and of the last seconds.
--
-- Request: jobs {name, or "" for all: {figure: increase}}, as in features/history/figures.py;
--   tenants {usage: {tenant: ms}, failing: {tenant: runs}}.
--include basics

local MINUTE_LASTS, PULSE, PULSE_LASTS, USAGE_LASTS, MAX_TENANTS = 86400 + 120, 5, 900, 180, 1000
local request = cjson.decode(ARGV[1])
local minute = string.format('%d', now() / 60)

local function add(key, field, increases)
  local figures = cjson.decode(redis.call('HGET', key, field) or '{}')
  for name, increase in pairs(increases) do figures[name] = (figures[name] or 0) + increase end
  redis.call('HSET', key, field, cjson.encode(figures))
end

for job, increases in pairs(request.jobs) do add(KEY.minute .. minute, job, increases) end
redis.call('EXPIRE', KEY.minute .. minute, MINUTE_LASTS)
if request.jobs[''] then
  local key = KEY.pulse .. string.format('%d', now() / PULSE)
  add(key, '', request.jobs[''])
  redis.call('EXPIRE', key, PULSE_LASTS)
end

for name, increases in pairs(request.tenants) do
  local key = (name == 'usage' and KEY.usage or KEY.failing) .. minute
  for tenant, increase in pairs(increases) do redis.call('ZINCRBY', key, increase, tenant) end
  redis.call('ZREMRANGEBYRANK', key, 0, -MAX_TENANTS - 1)
  redis.call('EXPIRE', key, USAGE_LASTS)
end
return 1
