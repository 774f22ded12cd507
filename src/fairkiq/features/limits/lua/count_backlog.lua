#!lua flags=no-writes
-- Counts a page of a tenant's lanes or held groups.
--
-- Request: scope, held (true for the groups), after (what the page before returned, or "").
-- Returns {their jobs, where to go on if there is more}.
--include basics

local PAGE = 2000
local request, jobs = cjson.decode(ARGV[1]), 0
local ids = by_prefix(request.held and KEY.holds or KEY.lanes, request.scope, request.after, PAGE)
for _, id in ipairs(ids) do
  jobs = jobs + (request.held and redis.call('ZCARD', KEY.held .. id) or redis.call('LLEN', KEY.lane .. id))
end
return {jobs, ids[PAGE]}
