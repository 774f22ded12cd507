#!lua flags=allow-oom
-- Deletes every tenant's plan, and has any that an app still gives asked for again.
-- Returns how many there were.
--include change_rule

local count = redis.call('HLEN', KEY.plans)
redis.call('UNLINK', KEY.plans)
invalidate('*')
unpark('')
return count
