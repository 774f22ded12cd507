-- What becomes of claimed jobs. Only a live token counts, so a late or repeated ack changes nothing.
--include claim_records
--include holds
--include dead
--include header

local NEVER_RAN = {['return'] = true, hold = true, drop = true}
local ENDS = {done = true, dead = true, drop = true}

-- Each returns the job's new state and place; one with no place goes back to its lane.
local function retry(move, header)
  local score = string.format('%.6f', now() + move.delay)
  add_to_set('retry', move.destination, {score, move.payload})
  if header and header.lock then renew_lock(header, move.delay) end
  if header and header.record then redis.call('HSET', header.record, 'report', move.report or '') end
  if header and header.batch then member_ran(header.batch, header.jid, 'retrying', nil, now() + move.delay) end
  return 'retrying', score
end

local function hold_unless_invalidated(move, lane, header)
  local tenant, _, _, priority = parse_lane(lane)
  if is_invalidated(tenant, move.version) then return end
  local number = hold(move.group, priority, move.payload, move.delay)
  if header and header.record then redis.call('HSET', header.record, 'number', number) end
  return 'held', move.group
end

-- Carries out request.moves, each {token, to, destination, delay, ending, report, group, version,
-- is_new} as far as they apply; see job/outcome.py. ARGV[i + 1] is the payload of the i-th.
-- Returns the number of claims that have ended. If `ran`, the jobs had started, so their starts
-- are not refunded to any rate limit.
local function move_jobs(request, ran)
  local claims, ended, returned = KEY.claims .. request.worker, {}, {}
  for i, move in ipairs(request.moves) do
    local record = redis.call('HGET', claims, move.token)
    if record then
      local started, _, lane, payload_at = read_claim(record)
      local header, to = header_of(record, payload_at), move.to
      local tracked = header and header.record
      move.payload = move.payload or ARGV[i + 1]
      if NEVER_RAN[to] and not ran and has_rules() then refund_start(lane, started) end

      if to == 'checkpoint' then
        redis.call('HSET', claims, move.token, string.sub(record, 1, payload_at - 1) .. move.payload)
      elseif to == 'progress' then
        if tracked then redis.call('HSET', tracked, 'progress', move.report) end
      elseif tracked and (not ENDS[to] or move.ending == 'failed') and redis.call('HEXISTS', tracked, 'cancel') == 1 then
        finish(header, 'cancelled')
      elseif ENDS[to] then
        if to == 'dead' then move_to_dead(move.destination, move.payload, request.dead) end
        if header then finish(header, move.ending, move.report, to == 'dead') end
      else
        local state, place
        if to == 'retry' then state, place = retry(move, header) end
        if to == 'hold' then state, place = hold_unless_invalidated(move, lane, header) end
        if move.is_new and header and header.lock_until == 'start' then relock(header) end
        if not state then returned[#returned + 1] = {lane, move.payload} end
        if tracked then locate(header, state or 'waiting', place or lane, move.delay) end
      end
      if header and move.destination then delete_body_unless_in(header, move.payload) end
      if to ~= 'checkpoint' and to ~= 'progress' then ended[#ended + 1] = move.token end
    end
  end
  for i = #returned, 1, -1 do -- backwards, so that they keep their order at the front
    fill_lane('RPUSH', returned[i][1], returned[i], 2, 2)
  end
  unclaim(request.worker, ended)
  return #ended
end

-- Puts back the claims that a failover has revived, and that their worker has forgotten.
local function return_all_but(worker, tokens)
  local records, is_kept, moves = redis.call('HGETALL', KEY.claims .. worker), {}, {}
  for _, token in ipairs(tokens) do is_kept[token] = true end
  for i = 1, #records, 2 do
    local token, _, _, _, payload_at = tonumber(records[i]), read_claim(records[i + 1])
    if not is_kept[token] then
      moves[#moves + 1] = {token = token, to = 'return', payload = string.sub(records[i + 1], payload_at)}
    end
  end
  table.sort(moves, function(a, b) return a.token < b.token end)
  move_jobs({worker = worker, moves = moves}, true)
end
