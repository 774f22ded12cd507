-- Adds what a worker has counted since its last beat to Sidekiq's counters. Each round trip leaves
-- the worker's totals in Redis, so a crash loses none.
local function flush_counters(worker, day)
  for _, name in ipairs({'processed', 'failed'}) do
    local counts = redis.call('HMGET', KEY.worker .. worker, name, name .. ':flushed')
    local added = (counts[1] or 0) - (counts[2] or 0)
    if added > 0 then
      local daily = KEY.stat .. name .. ':' .. day
      redis.call('INCRBY', KEY.stat .. name, added)
      redis.call('INCRBY', daily, added)
      redis.call('EXPIRE', daily, 157680000)
      redis.call('HSET', KEY.worker .. worker, name .. ':flushed', counts[1])
    end
  end
end
