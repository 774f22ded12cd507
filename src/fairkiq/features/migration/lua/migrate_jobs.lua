#!lua
-- Moves jobs from one of Sidekiq's sets to their tenants' own, if they are still there. They keep
-- their scores, by which their locks and records know them.
--
-- Request: set, lanes. Then a payload for each lane. Returns how many moved.
--include sets

local request, moved = cjson.decode(ARGV[1]), 0
for i, lane in ipairs(request.lanes) do
  local score = redis.call('ZSCORE', SIDEKIQ_SET[request.set], ARGV[i + 1])
  if score then
    add_to_set(request.set, lane, {score, ARGV[i + 1]})
    moved = moved + redis.call('ZREM', SIDEKIQ_SET[request.set], ARGV[i + 1])
  end
end
return moved
