#!lua flags=allow-oom
-- Hands out schedules that are due. Each is this worker's for a moment, which spares the others
-- the work; it is cron_fire.lua that makes a tick happen once.
--
-- Request: app, mine (the names that this worker declares; it leaves other declared ones alone),
--   grace {name: seconds for which it leaves that one to others}.
-- Returns {now, since when some worker has kept looking, the next tick, {{name, tick, entry}...}}.
--include schedules
--include steady

local PAGE, LOOK_AT, TURN_MS, WATCH_GAP = 50, 1000, 3000, 2
local since = steady_since('watched ' .. request.app, WATCH_GAP)

local mine, due, skip = {}, {}, 0
repeat -- past those that nobody declares any more, which stay overdue until they are forgotten
  local names = redis.call('ZRANGE', ticks, '-inf', now(), 'BYSCORE', 'LIMIT', skip, LOOK_AT)
  for _, name in ipairs(skip == 0 and names[1] and request.mine or {}) do mine[name] = true end
  for i, in_code in ipairs(call_many('ZMSCORE', declared, names)) do
    local name = names[i]
    local tick = (mine[name] or not in_code) and redis.call('ZSCORE', ticks, name)
    if tick and tick + (request.grace[name] or 0) <= now()
      and redis.call('SET', KEY.firing .. request.app .. '|' .. name, 1, 'NX', 'PX', TURN_MS) then
      due[#due + 1] = {name, tick, redis.call('HGET', entries, name)}
      if #due == PAGE then break end
    end
  end
  skip = skip + LOOK_AT
until #due == PAGE or #names < LOOK_AT
local upcoming = redis.call('ZRANGE', ticks, string.format('(%.6f', now()), '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
return {string.format('%.6f', now()), since, upcoming[2] or false, due}
