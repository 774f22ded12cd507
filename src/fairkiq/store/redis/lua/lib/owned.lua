-- What a tenant has that its jobs do not lead to: the records of those that have ended, batches and
-- schedules. Each is a member "<kind> <id>" of one sorted set, whose score is when it expires.
--include basics

-- With `expires` at math.huge it is kept until further notice, and with 0 it is removed.
local function set_owner(tenant, member, expires)
  local key = KEY.owned .. tenant
  redis.call('ZADD', key, expires, member)
  local expired = redis.call('ZCOUNT', key, '-inf', now())
  if expired > 0 then redis.call('ZREMRANGEBYRANK', key, 0, math.min(expired, 100) - 1) end
  local last = redis.call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  if last == 'inf' then
    redis.call('PERSIST', key)
  elseif last then
    redis.call('EXPIREAT', key, string.format('%d', last + 1))
  end
end
