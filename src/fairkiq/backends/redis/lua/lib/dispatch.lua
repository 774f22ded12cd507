--include dead
--include ties

-- Delivers payloads[i] to destinations[i], where "" is the dead set. Returns how many died.
local function dispatch(payloads, destinations, dead_limits)
  local first, dead = 1, 0
  for i = 1, #payloads do
    local ties = ties_of(payloads[i])
    if ties and ties.record then
      locate(ties, 'waiting', destinations[i])
      local tenant = parse_lane(destinations[i]) -- a revived job may have outlived its record
      if tenant then redis.call('HSETNX', ties.record, 'tenant', tenant) end
    end
    if destinations[i] == '' then
      bury(payloads[i], dead_limits)
      if ties then finish(ties, 'failed', nil, true) end
      first, dead = i + 1, dead + 1
    elseif i == #payloads or destinations[i + 1] ~= destinations[i] then
      deliver(destinations[i], payloads, first, i)
      first = i + 1
    end
  end
  return dead
end
