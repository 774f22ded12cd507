#!lua flags=allow-oom
-- Moves held jobs back into their lanes, in order.
--
-- Request: group, numbers (absent for the oldest `most`), most, only_call. If this is the only
-- call that a release needs, the jobs go to the front. In several calls that would reverse them.
-- Returns how many jobs the group still holds.
--include lanes
--include holds
--include header

local request = cjson.decode(ARGV[1])
local key, members = KEY.held .. request.group, {}
local tenant, queue = parse_group(request.group)

local to_front = request.only_call
if request.numbers then
  for _, number in ipairs(request.numbers) do
    members[#members + 1] = redis.call('ZRANGE', key, number, number, 'BYSCORE')[1]
  end
else
  members = redis.call('ZRANGE', key, 0, request.most - 1)
  to_front = to_front and redis.call('ZCARD', key) == #members
end

for i = 1, #members do
  local priority, payload = string.match(members[to_front and #members - i + 1 or i], '^%d+ (%S+) (.*)$')
  local lane, header = tenant .. '|' .. queue .. '|' .. priority, header_of(payload)
  fill_lane(to_front and 'RPUSH' or 'LPUSH', lane, {payload}, 1, 1)
  if header and header.record then locate(header, 'waiting', lane) end
end
call_many('ZREM', key, members)
invalidate(tenant) -- or a worker that still caches the denial would hold them again

forget_group_if_empty(request.group)
return redis.call('ZCARD', key)
