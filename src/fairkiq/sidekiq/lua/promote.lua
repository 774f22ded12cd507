#!lua flags=allow-oom
-- Moves due jobs out of the schedule or the retry set, if nobody else has yet.
--
-- Request: source, destinations, dead. Then the n stored payloads, then their n replacements.
-- Returns {moved, of which dead}.
--include dispatch

local request = cjson.decode(ARGV[1])
local count = #request.destinations
local stored, payloads, destinations = {}, {}, {}
for i, score in ipairs(call_many('ZMSCORE', request.source, ARGV, 2, count + 1)) do
  if score then
    stored[#stored + 1] = ARGV[i + 1]
    payloads[#stored] = ARGV[count + i + 1]
    destinations[#stored] = request.destinations[i]
  end
end

local dead = dispatch(payloads, destinations, request.dead)
call_many('ZREM', request.source, stored)
return {#stored, dead}
