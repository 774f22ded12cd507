-- A key is one key that holds jobs. Its kind is "lane", "Sidekiq list", "held", or "set" for Sidekiq's
-- sorted sets, whose name is their key. Positions count from 0 at the job that would leave first.
--include basics

local function job_key(kind, name)
  return (kind == 'lane' and KEY.lane or kind == 'sidekiq_list' and KEY.sidekiq_list or kind == 'held' and KEY.held or '') .. name
end

local function is_list(kind) return kind == 'lane' or kind == 'sidekiq_list' end

local function read_list(key, from, count)
  local newest_first, entries = redis.call('LRANGE', key, -from - count, -from - 1), {}
  for i = #newest_first, 1, -1 do entries[#entries + 1] = newest_first[i] end
  return entries
end
