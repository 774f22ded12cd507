-- Stores new jobs. A refusal reads "backlog", "batch", or "duplicate=<the first job's jid>".
--include lanes
--include backlog
--include finish

-- Takes the place of the job that a debounce lock names, if that is still in the schedule.
-- Returns the new job's due time, which the lock's length caps, and the burst's start.
local function debounce(ties, due)
  local jid, score, first = read_lock(ties)
  for _, payload in ipairs(jid and redis.call('ZRANGE', KEY.schedule, score, score, 'BYSCORE', 'LIMIT', 0, 100) or {}) do
    local replaced = is_job(payload, jid)
    if replaced then
      redis.call('ZREM', KEY.schedule, payload)
      return ties.lock_ms > 0 and math.min(due, first + ties.lock_ms / 1000) or due, first, replaced
    end
  end
  return due
end

-- `due` is nil for now. Returns the refusal, if there is one.
local function admit_tied(destination, payload, due, has_room)
  local ties, first, replaced = ties_of(payload)
  if ties.batch and not is_joinable(ties.batch) then return 'batch' end
  local owner = ties.lock and ties.hold ~= 'last' and read_lock(ties)
  if owner then return 'duplicate=' .. owner end
  if not has_room then return 'backlog' end
  if ties.hold == 'last' then due, first, replaced = debounce(ties, due or now()) end

  if due then
    redis.call('ZADD', KEY.schedule, score_of(due), payload)
  else
    deliver(destination, {payload}, 1, 1)
  end
  if ties.lock then lock(ties, math.max(due or 0, now()), first) end
  if ties.record then
    redis.call('DEL', ties.record)
    redis.call('HSET', ties.record, 'tenant', parse_lane(destination) or '')
    locate(ties, due and 'scheduled' or 'waiting', due and score_of(due) or destination, due and due - now())
  end
  if ties.batch then
    add_member(ties.batch, ties.jid)
    keep_batch(ties.batch, due or now())
  end
  finish(replaced, 'replaced') -- last, or their batch could end between the two
end

local scheduled = 0

-- A microsecond apart, since Redis orders equal scores by their text.
local function in_order(time)
  scheduled = scheduled + 1
  return time + (scheduled - 1) / 1e6
end

-- Through the schedule, where a worker gives it its `enqueued_at`.
function enqueue_callback(delay, destination, payload)
  local due = in_order(now() + delay)
  if ties_of(payload) then
    admit_tied(destination, payload, due, true)
  else
    redis.call('ZADD', KEY.schedule, due, payload)
  end
end

-- From ARGV[at] on come groups: destination, due, count, payloads... All of a group's jobs are
-- tied, or none. `due` is "" for now, "+seconds" for a delay, or epoch seconds.
-- Returns " <position from 0>=<refusal>" for each job that is refused.
local function admit_groups(at)
  local position, refused = 0, {''}
  while ARGV[at] do
    local destination, due, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local tenant, _, queue = parse_lane(destination)
    local time = due ~= '' and tonumber(due) + (string.sub(due, 1, 1) == '+' and now() or 0)
    local later = time and time > now()
    local room = tenant and tenant ~= '' and is_governed() and backlog_room(tenant, queue, count) or count
    if later and room > 0 then room = count end -- they add nothing to the backlog yet

    local first = at + 3
    if ties_of(ARGV[first]) then
      for i = 0, count - 1 do
        local refusal = admit_tied(destination, ARGV[first + i], later and in_order(time) or nil, room > 0)
        if refusal then refused[#refused + 1] = position + i .. '=' .. refusal else room = room - 1 end
      end
    else
      for i = room, count - 1 do refused[#refused + 1] = position + i .. '=backlog' end
      if later then
        local entries = {}
        for i = first, first + room - 1 do entries[#entries + 1], entries[#entries + 2] = in_order(time), ARGV[i] end
        call_many('ZADD', KEY.schedule, entries)
      else
        deliver(destination, ARGV, first, first + room - 1)
      end
    end
    at, position = first + count, position + count
  end
  return table.concat(refused, ' ')
end
