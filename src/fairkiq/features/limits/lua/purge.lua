#!lua flags=allow-oom
-- Deletes a page of a tenant's held and waiting jobs.
--
-- Request: scope. Returns {jobs deleted, whether more may remain}.
--include holds
--include header

local MAX_JOBS, MAX_BYTES, STEP = 1000, 1000000, 25
local scope, deleted, bytes = cjson.decode(ARGV[1]).scope, 0, 0

local function cancel(text, at)
  local header = header_of(text, at)
  if header then finish(header, 'cancelled') end
  deleted, bytes = deleted + 1, bytes + #text
end

while deleted < MAX_JOBS and bytes < MAX_BYTES do
  local group, lane = by_prefix(KEY.holds, scope, nil, 1)[1], by_prefix(KEY.lanes, scope, nil, 1)[1]
  if group then
    local popped = redis.call('ZPOPMIN', KEY.held .. group, STEP)
    for i = 1, #popped, 2 do cancel(popped[i], held_payload_at(popped[i])) end
    forget_group_if_empty(group)
  elseif lane then
    for _, payload in ipairs(redis.call('RPOP', KEY.lane .. lane, STEP) or {}) do cancel(payload) end
    forget_lane_if_empty(lane)
  else
    return {deleted, 0}
  end
end
return {deleted, 1}
