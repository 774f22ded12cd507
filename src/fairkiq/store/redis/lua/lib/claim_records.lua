-- A claim is a field of its worker's hash:
--   token -> "<claimed at> <estimated cost> <lane>\n<payload>"
--include limits

-- Returns when it was claimed, its estimated cost, its lane, and where in the record its payload starts.
local function read_claim(record)
  local started, cost, lane, payload_at = string.match(record, '^(%S+) (%d+) ([^\n]*)\n()')
  return started, tonumber(cost), lane, payload_at
end

-- This is all that there is to ending a job with no header.
local function unclaim(worker, tokens)
  if has_rules() then release_slots(worker, tokens) end
  call_many('HDEL', KEY.claims .. worker, tokens)
end
