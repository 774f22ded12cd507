#!lua flags=allow-oom
-- Moves due jobs out of the schedule or the retry set, if nobody else has yet.
--
-- Request: set, destinations, dead, bodies. Then the n members, their n new payloads, and the bodies.
-- Returns {moved, of which dead}.
--include dispatch

local request = cjson.decode(ARGV[1])
local count = #request.destinations
local members, payloads, destinations = {}, {}, {}
for i = 1, count do
  if is_in_set(request.set, ARGV[i + 1]) then
    members[#members + 1] = ARGV[i + 1]
    payloads[#members], destinations[#members] = ARGV[count + i + 1], request.destinations[i]
  end
end

local dead = dispatch(payloads, destinations, request)
remove_from_set(request.set, members)
return {#members, dead}
