#!lua flags=allow-oom
-- Logs an invalidation, and makes a page of the held groups that it covers due for review.
--
-- Request: tenant ("*" for all), after (the last group of the page before, or "").
-- Returns this page's last group, or nil after the last page.
--include holds

local PAGE = 500
local request = cjson.decode(ARGV[1])
if request.after == '' then invalidate(request.tenant) end

local prefix = request.tenant == '*' and '' or request.tenant .. '|'
local groups = by_prefix(KEY.holds, prefix, request.after, PAGE)
for _, group in ipairs(groups) do
  local _, queue = parse_group(group)
  redis.call('ZADD', KEY.reviews .. queue, 0, group)
end
return groups[PAGE]
