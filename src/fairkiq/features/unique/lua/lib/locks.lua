-- The locks of unique and debounced jobs. A lock reads "<jid> <its score> <first enqueue>", and
-- expires by itself, since Sidekiq's UI deletes jobs without telling us.

local function read_lock(header)
  return string.match(redis.call('GET', header.lock) or '', '^(%S+) (%S+) (%S+)$')
end

local function lock(header, due, first)
  local value = table.concat({header.jid, score_of(due), first or score_of(now())}, ' ')
  redis.call('SET', header.lock, value, 'PX', milliseconds(due - now(), math.max(1, header.lock_ms)))
end

function unlock(header)
  if read_lock(header) == header.jid then redis.call('DEL', header.lock) end
end

-- For a job that gave it up at its claim, and has not started after all.
function relock(header)
  if not read_lock(header) then lock(header, now()) end
end

function renew_lock(header, delay)
  if read_lock(header) == header.jid then
    redis.call('PEXPIRE', header.lock, milliseconds(delay, header.lock_ms), 'GT')
  end
end
