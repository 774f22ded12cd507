-- The dead set.
--include header

-- The batches of the oldest `count` dead jobs stop waiting for them to be revived.
local function give_up_on_oldest(count)
  local MOST = 1000 -- any others are forgotten as idle
  if redis.call('EXISTS', KEY.batches) == 0 then return end
  for _, payload in ipairs(redis.call('ZRANGE', KEY.dead, 0, math.min(count, MOST) - 1)) do
    local header = header_of(payload)
    if header and header.batch then member_ran(header.batch, header.jid, nil, 'gone') end
  end
end

-- Adds a payload to the dead set, and trims it as Sidekiq does. `limits` is {jobs, seconds}.
local function move_to_dead(payload, limits)
  redis.call('ZADD', KEY.dead, now(), payload)
  local too_old = redis.call('ZCOUNT', KEY.dead, '-inf', now() - limits[2])
  local excess = math.max(too_old, redis.call('ZCARD', KEY.dead) - limits[1])
  if excess > 0 then
    give_up_on_oldest(excess)
    redis.call('ZREMRANGEBYRANK', KEY.dead, 0, excess - 1)
  end
end
