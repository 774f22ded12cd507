-- Stores a new job that has a header.

-- Takes the place of the job that a debounce lock names, if that is still in the schedule.
-- Returns the new job's due time, which the lock's length caps, the burst's start, and that job's header.
local function debounce(header, due)
  local jid, score, first = read_lock(header)
  local member = jid and find_in_set('schedule', score, jid)
  if not member then return due end
  local replaced = header_of(payload_of(member))
  remove_from_set('schedule', {member})
  return header.lock_ms > 0 and math.min(due, first + header.lock_ms / 1000) or due, first, replaced
end

-- `due` is nil for now. Returns the rejection, if there is one, and whether the backlog has grown.
function admit_with_header(destination, payload, due, has_room)
  local header, first, replaced = header_of(payload)
  if header.batch and not is_joinable(header.batch) then return 'batch' end
  local owner = header.lock and header.lock_until ~= 'last' and read_lock(header)
  if owner then return 'duplicate=' .. owner end
  if header.lock_until == 'last' then due, first, replaced = debounce(header, due or now()) end
  if not (has_room or replaced) then return 'backlog' end

  keep_body(header)
  if due then
    add_to_set('schedule', destination, {score_of(due), payload})
  else
    deliver(destination, {payload}, 1, 1)
  end
  if header.lock then lock(header, math.max(due or 0, now()), first) end
  if header.record then
    redis.call('DEL', header.record)
    redis.call('HSET', header.record, 'tenant', parse_lane(destination) or '')
    locate(header, due and 'scheduled' or 'waiting', due and score_of(due) or destination, due and due - now())
  end
  if header.batch then
    add_member(header.batch, header.jid)
    keep_batch(header.batch, due or now())
  end
  if replaced then finish(replaced, 'replaced') end -- last, or their batch could end between the two
  return nil, not replaced
end

-- Through the schedule, where a worker gives it its `enqueued_at`.
function enqueue_callback(delay, destination, payload)
  local due = in_order(now() + delay)
  if header_of(payload) then
    admit_with_header(destination, payload, due, true)
  else
    add_to_set('schedule', destination, {due, payload})
  end
end
