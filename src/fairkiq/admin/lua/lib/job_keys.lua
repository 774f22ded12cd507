-- The keys that hold jobs. Their kind is "lane", "sidekiq_list", "held", or "set" for those of
-- lib/sets.lua. Positions count from 0 at the job that would leave first.
--include sets

local function job_key(kind, name)
  return kind == 'set' and SIDEKIQ_SET[name] or (kind == 'lane' and KEY.lane or kind == 'held' and KEY.held or KEY.sidekiq_list) .. name
end

local function is_list(kind) return kind == 'lane' or kind == 'sidekiq_list' end

local function read_list(key, from, count)
  local newest_first, entries = redis.call('LRANGE', key, -from - count, -from - 1), {}
  for i = #newest_first, 1, -1 do entries[#entries + 1] = newest_first[i] end
  return entries
end
