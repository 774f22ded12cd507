#!lua flags=allow-oom
-- Deletes jobs from the schedule or the retry set, if they are still there.
--
-- Request: source. Then the payloads. Returns how many.
--include ties

local source, removed = cjson.decode(ARGV[1]).source, 0
for i = 2, #ARGV do
  if redis.call('ZREM', source, ARGV[i]) == 1 then
    local ties = ties_of(ARGV[i])
    if ties then finish(ties, 'cancelled') end
    removed = removed + 1
  end
end
return removed
