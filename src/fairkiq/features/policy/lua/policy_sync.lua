#!lua flags=allow-oom
-- Adds a process's policy counts to the fleet's, and tells it of new invalidations.
--
-- Request: counts {name: increase}, version (the latest that it has seen).
-- Returns {tenant, version, ...}, oldest first. "*" is every tenant.
--include holds

local request = cjson.decode(ARGV[1])
for name, increase in pairs(request.counts) do
  redis.call('HINCRBY', KEY.policy, name, increase)
end

local since = string.format('(%d', request.version)
local changes = redis.call('ZRANGE', KEY.invalidations, since, '+inf', 'BYSCORE', 'WITHSCORES')
if #changes >= 2 * MAX_INVALIDATIONS then return {'*', changes[#changes]} end
return changes
