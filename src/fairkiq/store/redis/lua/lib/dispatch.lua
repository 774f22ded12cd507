-- Sends stored jobs on to their lanes, their Sidekiq lists or the dead set.
--include dead
--include header

-- Delivers payloads[i] to destinations[i], where "" is the dead set. Returns how many died.
--
-- request.bodies names the bodies that some of them have just been given, which are the script's last
-- arguments. Those payloads had to pass through here anyway, and only a script can write to a full Redis.
local function dispatch(payloads, destinations, request)
  local first, dead, new_bodies = 1, 0, {}
  for i, id in ipairs(request.bodies) do new_bodies[KEY.body .. id] = ARGV[#ARGV - #request.bodies + i] end
  for i = 1, #payloads do
    local header = header_of(payloads[i])
    if header and new_bodies[header.body] then redis.call('SET', header.body, new_bodies[header.body]) end
    if header and header.record then
      locate(header, 'waiting', destinations[i])
      local tenant = parse_lane(destinations[i]) -- a revived job may have outlived its record
      if tenant then redis.call('HSETNX', header.record, 'tenant', tenant) end
    end
    if destinations[i] == '' then
      move_to_dead('', payloads[i], request.dead)
      if header then finish(header, 'failed', nil, true) end
      first, dead = i + 1, dead + 1
    elseif i == #payloads or destinations[i + 1] ~= destinations[i] then
      deliver(destinations[i], payloads, first, i)
      first = i + 1
    end
  end
  return dead
end
