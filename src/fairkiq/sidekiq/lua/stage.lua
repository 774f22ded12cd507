#!lua flags=allow-oom
-- Moves the oldest jobs of a Sidekiq queue into lanes, as far as they are still the ones that were read.
--
-- Request: queue, destinations, dead. Then the payloads, oldest first; then, if Ruby has moved the
-- header of any from the front, their replacements.
-- Returns how many moved.
--include dispatch

local request = cjson.decode(ARGV[1])
local sidekiq_queue = KEY.sidekiq_queue .. request.queue
local newest_first, payloads = redis.call('LRANGE', sidekiq_queue, -#request.destinations, -1), {}
for i = 1, #newest_first do
  if newest_first[#newest_first - i + 1] ~= ARGV[i + 1] then break end
  payloads[i] = ARGV[#request.destinations + i + 1] or ARGV[i + 1]
end

dispatch(payloads, request.destinations, request.dead)
redis.call('LTRIM', sidekiq_queue, 0, -#payloads - 1)
return #payloads
