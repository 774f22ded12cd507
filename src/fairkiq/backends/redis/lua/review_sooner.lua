#!lua flags=allow-oom
-- Request: group, delay. Brings a held group's next review forward to `delay` seconds from now.
--include holds

local request = cjson.decode(ARGV[1])
local _, queue = parse_group(request.group)
return redis.call('ZADD', KEY.reviews .. queue, 'XX', 'LT', now() + request.delay, request.group)
