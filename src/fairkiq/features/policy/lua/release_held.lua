#!lua flags=allow-oom
-- Moves held jobs back into their lanes, in order.
--
-- Request: group, numbers (absent for the oldest), is_first_call. If this is the only call that a
-- release needs, the jobs go to the front. In several calls that would reverse them.
-- Returns {how many it has dealt with, how many are left}.
--include lanes
--include holds
--include header

local MAX_JOBS, MAX_BYTES = 1000, 1000000
local request = cjson.decode(ARGV[1])
local key, members = KEY.held .. request.group, {}
local tenant, queue = parse_group(request.group)

local total, done, bytes = request.numbers and #request.numbers or redis.call('ZCARD', key), 0, 0
while done < math.min(total, MAX_JOBS) and bytes < MAX_BYTES do
  local number = request.numbers and request.numbers[done + 1]
  local member = (number and redis.call('ZRANGE', key, number, number, 'BYSCORE') or redis.call('ZRANGE', key, done, done))[1]
  members[#members + 1], done, bytes = member, done + 1, bytes + #(member or '')
end

local to_front = request.is_first_call and done == total
for i = 1, #members do
  local priority, payload = string.match(members[to_front and #members - i + 1 or i], '^%d+ (%S+) (.*)$')
  local lane, header = tenant .. '|' .. queue .. '|' .. priority, header_of(payload)
  fill_lane(to_front and 'RPUSH' or 'LPUSH', lane, {payload}, 1, 1)
  if header and header.record then locate(header, 'waiting', lane) end
end
call_many('ZREM', key, members)
invalidate(tenant) -- or a worker that still caches the denial would hold them again

forget_group_if_empty(request.group)
return {done, total - done}
