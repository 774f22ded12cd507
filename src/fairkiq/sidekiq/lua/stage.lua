#!lua flags=allow-oom
-- Moves the oldest jobs of a Sidekiq list into lanes, as far as they are still the ones that were read.
--
-- Request: queue, destinations, dead, bodies. Then the payloads, oldest first; then, if any has
-- changed, all their replacements, and the bodies.
-- Returns how many moved.
--include dispatch

local request = cjson.decode(ARGV[1])
local sidekiq_list = KEY.sidekiq_list .. request.queue
local newest_first, payloads = redis.call('LRANGE', sidekiq_list, -#request.destinations, -1), {}
for i = 1, #newest_first do
  if newest_first[#newest_first - i + 1] ~= ARGV[i + 1] then break end
  payloads[i] = ARGV[#request.destinations + i + 1] or ARGV[i + 1]
end

dispatch(payloads, request.destinations, request)
redis.call('LTRIM', sidekiq_list, 0, -#payloads - 1)
return #payloads
