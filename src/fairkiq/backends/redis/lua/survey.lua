#!lua flags=no-writes
-- Counts one page of the waiting jobs, by queue.
--
-- Request: part ("lanes", "holds" or "inboxes"), after (what the page before returned, or "").
-- Returns {where to go on, or nil after the last page, {{queue, backlog, ms, paused, held}...}}.
--include lanes
--include holds
--include rules

local PAGE, MAX_BYTES = 200, 200000
local request = cjson.decode(ARGV[1])
local rows, row_of, bytes = {}, {}, 0

local function row(queue)
  if not row_of[queue] then
    row_of[queue] = {queue, 0, 0, 0, 0}
    rows[#rows + 1] = row_of[queue]
  end
  return row_of[queue]
end

-- The payload is only read. Sidekiq 8 writes milliseconds.
local function waited_ms(payload)
  local readable, job = pcall(cjson.decode, payload)
  local since = readable and type(job) == 'table' and tonumber(job.enqueued_at) or now()
  if not (since > 0 and since < 1e14) then return 0 end
  return math.floor(now() * 1000 - (since > 1e11 and since or since * 1000))
end

local function count_list(key, queue, paused)
  local size = redis.call('LLEN', key)
  if size == 0 then return end
  local counts = row(queue)
  if paused or rule(queue_scope(queue)).paused then
    counts[4] = counts[4] + size
  else
    local oldest = redis.call('LINDEX', key, -1)
    counts[2], counts[3], bytes = counts[2] + size, math.max(counts[3], waited_ms(oldest)), bytes + #oldest
  end
end

if request.part == 'inboxes' then
  local page = redis.call('SSCAN', KEY.queues, request.after == '' and 0 or request.after, 'COUNT', PAGE)
  for _, queue in ipairs(page[2]) do count_list(KEY.inbox .. queue, queue) end
  return {page[1] ~= '0' and page[1], rows}
end

if request.part == 'holds' then
  local groups = by_prefix(KEY.holds, '', request.after, PAGE)
  for _, group in ipairs(groups) do
    local counts = row((select(2, parse_group(group))))
    counts[5] = counts[5] + redis.call('ZCARD', KEY.held .. group)
  end
  return {groups[PAGE] or false, rows}
end

local lanes = by_prefix(KEY.lanes, '', request.after, PAGE)
for _, lane in ipairs(lanes) do
  local tenant, _, queue = parse_lane(lane)
  local whole, here = tenant_scopes(tenant, queue)
  count_list(KEY.lane .. lane, queue, is_governed() and (rule(whole).paused or rule(here).paused))
  if bytes > MAX_BYTES then return {lane, rows} end
end
return {lanes[PAGE] or false, rows}
