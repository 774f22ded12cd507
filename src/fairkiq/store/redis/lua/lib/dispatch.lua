-- Sends stored jobs on to their lanes, their Sidekiq lists or the dead set.
--include dead
--include header

-- Delivers payloads[i] to destinations[i], where "" is the dead set. Returns how many died.
local function dispatch(payloads, destinations, dead_limits)
  local first, dead = 1, 0
  for i = 1, #payloads do
    local header = header_of(payloads[i])
    if header and header.record then
      locate(header, 'waiting', destinations[i])
      local tenant = parse_lane(destinations[i]) -- a revived job may have outlived its record
      if tenant then redis.call('HSETNX', header.record, 'tenant', tenant) end
    end
    if destinations[i] == '' then
      move_to_dead(payloads[i], dead_limits)
      if header then finish(header, 'failed', nil, true) end
      first, dead = i + 1, dead + 1
    elseif i == #payloads or destinations[i + 1] ~= destinations[i] then
      deliver(destinations[i], payloads, first, i)
      first = i + 1
    end
  end
  return dead
end
