--include basics

-- Adds a payload to the dead set, and trims it as Sidekiq does. `limits` is {jobs, seconds}.
local function bury(payload, limits)
  redis.call('ZADD', KEY.dead, now(), payload)
  redis.call('ZREMRANGEBYSCORE', KEY.dead, '-inf', now() - limits[2])
  redis.call('ZREMRANGEBYRANK', KEY.dead, 0, -limits[1] - 1)
end
