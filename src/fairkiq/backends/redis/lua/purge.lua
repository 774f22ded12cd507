#!lua flags=allow-oom
-- Deletes a page of a tenant's lanes and held groups.
--
-- Request: scope. Returns {jobs deleted, whether more may remain}.
--include lanes
--include holds

local PAGE = 200
local scope, deleted = cjson.decode(ARGV[1]).scope, 0

local groups = by_prefix(KEY.holds, scope, nil, PAGE)
for _, group in ipairs(groups) do
  deleted = deleted + redis.call('ZCARD', KEY.held .. group)
  forget_group(group)
end

local lanes = by_prefix(KEY.lanes, scope, nil, PAGE)
for _, lane in ipairs(lanes) do
  local tenant, level, queue, priority = parse_lane(lane)
  deleted = deleted + redis.call('LLEN', KEY.lane .. lane)
  redis.call('UNLINK', KEY.lane .. lane)
  redis.call('ZREM', KEY.lanes, lane)
  redis.call('HDEL', KEY.estimates .. level, tenant)
  if redis.call('ZREM', KEY.ranking .. level, tenant) == 1 and not level_clock(level) then
    close_level(queue, priority)
  end
end

return {deleted, (#groups == PAGE or #lanes == PAGE) and 1 or 0}
