-- Stores a new job that has ties.

-- Takes the place of the job that a debounce lock names, if that is still in the schedule.
-- Returns the new job's due time, which the lock's length caps, and the burst's start.
local function debounce(ties, due)
  local jid, score, first = read_lock(ties)
  for _, payload in ipairs(jid and redis.call('ZRANGE', KEY.schedule, score, score, 'BYSCORE') or {}) do
    local replaced = is_job(payload, jid)
    if replaced then
      redis.call('ZREM', KEY.schedule, payload)
      return ties.lock_ms > 0 and math.min(due, first + ties.lock_ms / 1000) or due, first, replaced
    end
  end
  return due
end

-- `due` is nil for now. Returns the refusal, if there is one.
function admit_tied(destination, payload, due, has_room)
  local ties, first, replaced = ties_of(payload)
  if ties.batch and not is_joinable(ties.batch) then return 'batch' end
  local owner = ties.lock and ties.hold ~= 'last' and read_lock(ties)
  if owner then return 'duplicate=' .. owner end
  if not has_room then return 'backlog' end
  if ties.hold == 'last' then
    due, first, replaced = debounce(ties, due or now())
    due = due + tonumber(string.sub(ties.lock, -3), 16) / 1e6 -- so that few share a score
  end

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
  if replaced then finish(replaced, 'replaced') end -- last, or their batch could end between the two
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
