#!lua flags=no-writes
-- Reads the oldest jobs that have come due, and the oldest in each Sidekiq list.
--
-- ARGV: most jobs, most bytes (both for the due jobs and for the Sidekiq lists), queues...
-- Returns the ms until the next job is due (0 for none), {{set, entry...}...} and
-- {{queue, payload...}...}, oldest first. See lib/sets.lua for entries.
--include sets

local max_jobs, max_bytes = tonumber(ARGV[1]), tonumber(ARGV[2])

-- Reads one of several sources, which get equal parts of the batch. Pages grow, so that large
-- payloads stop a batch long before it holds many. Returns the bytes that it has read.
local function gather(group, sources, read_page)
  local count, bytes, size = 0, 0, 1
  while size > 0 and bytes < max_bytes / sources do
    local page = read_page(count, size)
    for _, entry in ipairs(page) do
      group[#group + 1], count, bytes = entry, count + 1, bytes + #entry
    end
    size = #page < size and 0 or math.min(3 * size, math.ceil(max_jobs / sources) - count, math.ceil(count * max_bytes / bytes))
  end
  return bytes
end

local wait, sources = math.huge, {}
for _, key in ipairs({KEY.retry, KEY.schedule, KEY.due}) do
  local first = first_score(key) or math.huge
  if first > now() then
    wait = math.min(wait, first - now())
  elseif key == KEY.due then
    for _, name in ipairs(redis.call('ZRANGE', key, '-inf', now(), 'BYSCORE', 'LIMIT', 0, max_jobs)) do
      sources[#sources + 1] = {set = string.match(name, '^%l+'), key = KEY.set .. name}
    end
  else
    sources[#sources + 1] = {set = key == KEY.retry and 'retry' or 'schedule', key = key}
  end
end

local groups, due, bytes = {}, {}, 0
for _, source in ipairs(sources) do
  local is_tenants = source.key ~= SIDEKIQ_SET[source.set]
  if not groups[source.set] then
    groups[source.set] = {source.set}
    due[#due + 1] = groups[source.set]
  end
  local read = gather(groups[source.set], #sources, function(skip, size)
    local page = redis.call('ZRANGE', source.key, '-inf', now(), 'BYSCORE', 'LIMIT', skip, size)
    for i = 1, is_tenants and #page or 0 do page[i] = entry_of(page[i]) end
    return page
  end)
  bytes = bytes + (is_tenants and read or 0)
  if bytes > max_bytes then break end
end

local filled, sidekiq_lists = {}, {}
for i = 3, #ARGV do
  if redis.call('EXISTS', KEY.sidekiq_list .. ARGV[i]) == 1 then filled[#filled + 1] = ARGV[i] end
end
for i, queue in ipairs(filled) do
  sidekiq_lists[i] = {queue}
  gather(sidekiq_lists[i], #filled, function(skip, size)
    local newest_first, page = redis.call('LRANGE', KEY.sidekiq_list .. queue, -skip - size, -skip - 1), {}
    for i = #newest_first, 1, -1 do page[#page + 1] = newest_first[i] end
    return page
  end)
end

return {wait < 3600 and math.ceil(wait * 1000) or 0, due, sidekiq_lists}
