-- What becomes of claimed jobs. A claim is a field of its worker's hash:
--   token -> "<claimed at> <deposit> <lane>\n<payload>"
-- Only a live token counts, so a late or repeated word changes nothing.
--include lanes
--include dead

-- Returns when it was claimed, its deposit, its lane, and where in the record its payload starts.
local function read_claim(record)
  local started, deposit, lane, payload_at = string.match(record, '^(%d+) (%d+) ([^\n]*)\n()')
  return tonumber(started), tonumber(deposit), lane, payload_at
end

-- Every job that ends, however it ends, passes through here.
local function finish(worker, tokens)
  call_many('HDEL', KEY.claims .. worker, tokens)
end

-- Carries out request.moves, each {token, move, delay}. ARGV[i + 1] is the payload of the i-th.
-- Returns how many were live.
local function move_jobs(request)
  local claims, moved = KEY.claims .. request.worker, 0
  for i = #request.moves, 1, -1 do -- backwards, so that returned jobs keep their order
    local token, move, delay = unpack(request.moves[i])
    local record = redis.call('HGET', claims, token)
    if record then
      moved = moved + 1
      if move == 'dead' then
        bury(ARGV[i + 1], request.dead)
        finish(request.worker, {token})
      else
        if move == 'retry' then
          redis.call('ZADD', KEY.retry, now() + delay, ARGV[i + 1])
        else
          local _, _, lane = read_claim(record)
          fill_lane('RPUSH', lane, ARGV, i + 1, i + 1)
        end
        redis.call('HDEL', claims, token)
      end
    end
  end
  return moved
end
