-- The locks of unique and debounced jobs. A lock reads "<jid> <its score> <first enqueue>", and
-- expires by itself, since Sidekiq's UI deletes jobs without telling us.

local function read_lock(ties)
  return string.match(redis.call('GET', ties.lock) or '', '^(%S+) (%S+) (%S+)$')
end

local function lock(ties, due, first)
  local value = table.concat({ties.jid, score_of(due), first or score_of(now())}, ' ')
  redis.call('SET', ties.lock, value, 'PX', milliseconds(due - now(), math.max(1, ties.lock_ms)))
end

function unlock(ties)
  if read_lock(ties) == ties.jid then redis.call('DEL', ties.lock) end
end

-- For a job that gave it up at its claim, and has not started after all.
function relock(ties)
  if not read_lock(ties) then lock(ties, now()) end
end

function renew_lock(ties, delay)
  if read_lock(ties) == ties.jid then
    redis.call('PEXPIRE', ties.lock, milliseconds(delay, ties.lock_ms), 'GT')
  end
end
