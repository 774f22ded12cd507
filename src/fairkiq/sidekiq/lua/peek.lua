#!lua flags=no-writes
-- Reads the oldest jobs that have come due, and the oldest in each Sidekiq list.
--
-- ARGV: most jobs, most bytes (both for the due jobs and for the Sidekiq lists), queues...
-- Returns the ms until the next job is due (0 for none), {{set, payload...}...} and
-- {{queue, payload...}...}, oldest first.
--include basics

local max_jobs, max_bytes = tonumber(ARGV[1]), tonumber(ARGV[2])

-- Pages grow, so that large payloads stop a batch long before it holds many.
local function gather(groups, name, sources, read_page)
  local group, bytes, size = {name}, 0, 4
  while size > 0 and bytes < max_bytes / sources do
    local page = read_page(#group - 1, size)
    for _, payload in ipairs(page) do
      group[#group + 1], bytes = payload, bytes + #payload
    end
    size = #page < size and 0 or math.min(2 * size, math.ceil(max_jobs / sources) - #group + 1)
  end
  groups[#groups + 1] = group
end

local wait, due = math.huge, {}
for _, set in ipairs({KEY.retry, KEY.schedule}) do
  local first = tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
  if first <= now() then
    gather(due, set, 1, function(skip, size)
      return redis.call('ZRANGE', set, '-inf', now(), 'BYSCORE', 'LIMIT', skip, size)
    end)
  else
    wait = math.min(wait, first - now())
  end
end

local filled, sidekiq_lists = {}, {}
for i = 3, #ARGV do
  if redis.call('EXISTS', KEY.sidekiq_list .. ARGV[i]) == 1 then filled[#filled + 1] = ARGV[i] end
end
for _, queue in ipairs(filled) do
  gather(sidekiq_lists, queue, #filled, function(skip, size)
    local newest_first, page = redis.call('LRANGE', KEY.sidekiq_list .. queue, -skip - size, -skip - 1), {}
    for i = #newest_first, 1, -1 do page[#page + 1] = newest_first[i] end
    return page
  end)
end

return {wait < 3600 and math.ceil(wait * 1000) or 0, due, sidekiq_lists}
