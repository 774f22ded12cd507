-- One app's cron schedules: a hash of "<timing>\n<entry>" by name, their next ticks, and for
-- those declared in code, when a worker last declared them.
--include basics
--include owned

local request = cjson.decode(ARGV[1])
local entries, ticks, declared = KEY.cron .. request.app, KEY.ticks .. request.app, KEY.declared .. request.app

local function timing_of(entry) return string.match(entry or '', '^[^\n]*') end

-- A tick that is due is kept, whatever the new timing says.
local function set_schedule(name, entry, first_tick)
  local timing = timing_of(redis.call('HGET', entries, name))
  local tick = tonumber(redis.call('ZSCORE', ticks, name))
  if not tick or (timing ~= '' and timing ~= timing_of(entry) and tick > now()) then
    -- `first_tick` was worked out a moment ago, and may have been enqueued since.
    if tick and first_tick <= now() then return false end
    redis.call('ZADD', ticks, first_tick, name)
  end
  redis.call('HSET', entries, name, entry)
  redis.call('SADD', KEY.apps, request.app)
  return true
end

-- For a schedule that was added at run time. `tenant` is "" for none.
local function set_schedule_owner(name, tenant)
  local owners, member = KEY.owners .. request.app, 'cron ' .. request.app .. ' ' .. name
  local before = redis.call('HGET', owners, name)
  if before then set_owner(before, member, 0) end
  if tenant == '' then return redis.call('HDEL', owners, name) end
  set_owner(tenant, member, math.huge)
  redis.call('HSET', owners, name, tenant)
end

local function remove_schedule(name)
  set_schedule_owner(name, '')
  local removed = redis.call('HDEL', entries, name)
  redis.call('ZREM', ticks, name)
  redis.call('ZREM', declared, name)
  if redis.call('EXISTS', entries) == 0 then redis.call('SREM', KEY.apps, request.app) end
  return removed
end
