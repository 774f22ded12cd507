-- What becomes of claimed jobs. A claim is a field of its worker's hash:
--   token -> "<claimed at> <deposit> <lane>\n<payload>"
-- Only a live token counts, so a late or repeated word changes nothing.
--include limits
--include holds
--include dead

-- Returns when it was claimed, its deposit, its lane, and where in the record its payload starts.
local function read_claim(record)
  local started, deposit, lane, payload_at = string.match(record, '^(%S+) (%d+) ([^\n]*)\n()')
  return started, tonumber(deposit), lane, payload_at
end

local function unclaim(worker, tokens)
  vacate(worker, tokens)
  call_many('HDEL', KEY.claims .. worker, tokens)
end

-- Every claimed job that ends, however it ends, passes through here.
local function finish(worker, tokens)
  unclaim(worker, tokens)
end

-- Carries out request.moves, each {token, move, delay}. ARGV[i + 1] is the payload of the i-th.
-- A hold adds its group, and the version of the invalidations that its worker had seen.
-- Returns how many were live. `ran` says that returned jobs were cut off, not merely claimed.
local function move_jobs(request, ran)
  local ended, moved, returned = {}, {}, {}
  for i, entry in ipairs(request.moves) do
    local token, move, delay, group, version = unpack(entry)
    local record = redis.call('HGET', KEY.claims .. request.worker, token)
    if record then
      local started, _, lane = read_claim(record)
      local tenant, _, _, priority = parse_lane(lane)
      if not ran and move ~= 'dead' and move ~= 'retry' then refund_start(lane, started) end
      if move == 'dead' then
        bury(ARGV[i + 1], request.dead)
      elseif move == 'retry' then
        redis.call('ZADD', KEY.retry, now() + delay, ARGV[i + 1])
      elseif move == 'hold' and not is_invalidated(tenant, version) then
        hold(group, priority, ARGV[i + 1], delay)
      elseif move ~= 'drop' then -- a return, or a hold on the strength of a decision that no longer stands
        returned[#returned + 1] = {lane, i + 1}
      end
      table.insert((move == 'dead' or move == 'drop') and ended or moved, token)
    end
  end
  for i = #returned, 1, -1 do -- backwards, so that they keep their order at the front
    local lane, at = unpack(returned[i])
    fill_lane('RPUSH', lane, ARGV, at, at)
  end
  finish(request.worker, ended)
  unclaim(request.worker, moved)
  return #ended + #moved
end
