#!lua flags=no-writes
-- Counts one page of the waiting jobs.
--
-- Request: part ("lanes", "holds" or "Sidekiq lists"), after (what the page before returned, or "").
-- Returns {where to go on, or nil after the last page, rows}. The rows are one text, which is far
-- quicker to send: "<lane or group> <jobs> <ms that the oldest has waited, or -1 if paused>\n"...
--include lanes
--include rules

local PAGE, MAX_BYTES = 200, 200000
local request = cjson.decode(ARGV[1])
local rows, bytes, any_rules = {}, 0, has_rules()

-- The payload is only read. Sidekiq 8 writes milliseconds.
local function waited_ms(payload)
  local readable, job = pcall(cjson.decode, payload)
  local since = readable and type(job) == 'table' and tonumber(job.enqueued_at) or now()
  if not (since > 0 and since < 1e14) then return 0 end
  return math.max(0, now() * 1000 - (since > 1e11 and since or since * 1000))
end

local function count_list(key, lane, queue, paused)
  local size, waited = redis.call('LLEN', key), -1
  if size == 0 then return end
  if not (paused or any_rules and rule(queue_scope(queue)).paused) then
    local oldest = redis.call('LINDEX', key, -1)
    waited, bytes = waited_ms(oldest), bytes + #oldest
  end
  rows[#rows + 1] = string.format('%s %d %d', lane, size, waited)
end

local after
if request.part == 'sidekiq_lists' then
  local page = redis.call('SSCAN', KEY.queues, request.after == '' and 0 or request.after, 'COUNT', PAGE)
  for _, queue in ipairs(page[2]) do
    count_list(KEY.sidekiq_list .. queue, '|' .. string.gsub(queue, '[|\n]', '?') .. '|0', queue)
  end
  after = page[1] ~= '0' and page[1]
elseif request.part == 'holds' then
  local groups = by_prefix(KEY.holds, '', request.after, PAGE)
  for i, group in ipairs(groups) do rows[i] = group .. ' ' .. redis.call('ZCARD', KEY.held .. group) .. ' 0' end
  after = groups[PAGE]
else
  local lanes, scopes = by_prefix(KEY.lanes, '', request.after, PAGE), {}
  for i, lane in ipairs(any_rules and lanes or {}) do
    scopes[2 * i - 1], scopes[2 * i] = string.match(lane, '^[^|]*|'), string.match(lane, '^[^|]*|[^|]*|')
  end
  load_rules(scopes)
  after = lanes[PAGE]
  for i, lane in ipairs(lanes) do
    local paused = any_rules and (rule(scopes[2 * i - 1]).paused or rule(scopes[2 * i]).paused)
    count_list(KEY.lane .. lane, lane, string.match(lane, '|([^|]*)|'), paused)
    if bytes > MAX_BYTES then
      after = lane
      break
    end
  end
end
return {after or false, table.concat(rows, '\n')}
