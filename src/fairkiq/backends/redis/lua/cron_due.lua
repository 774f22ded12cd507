#!lua flags=allow-oom
-- Hands out schedules that are due. Each is this worker's for a moment, which spares the others
-- the work; it is cron_fire.lua that makes a tick happen once.
--
-- Request: app, mine (the names that this worker declares; it leaves other declared ones alone).
-- Returns {now, since when some worker has kept looking, the next tick, {{name, tick, entry}...}}.
--include schedules

local PAGE, LOOK_AT, TURN_MS, WATCH_MS = 50, 1000, 3000, 2000
local watched = KEY.watched .. request.app
local since = redis.call('GET', watched) or string.format('%.6f', now())
redis.call('SET', watched, since, 'PX', WATCH_MS)

local mine, due = {}, {}
local overdue = redis.call('ZRANGE', ticks, '-inf', now(), 'BYSCORE', 'LIMIT', 0, LOOK_AT, 'WITHSCORES')
for _, name in ipairs(overdue[1] and request.mine or {}) do mine[name] = true end
for i = 1, #overdue, 2 do
  local name = overdue[i]
  if (mine[name] or not redis.call('ZSCORE', declared, name))
    and redis.call('SET', KEY.firing .. request.app .. '|' .. name, 1, 'NX', 'PX', TURN_MS) then
    due[#due + 1] = {name, overdue[i + 1], redis.call('HGET', entries, name)}
    if #due == PAGE then break end
  end
end
local upcoming = redis.call('ZRANGE', ticks, string.format('(%.6f', now()), '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
return {string.format('%.6f', now()), since, upcoming[2] or false, due}
