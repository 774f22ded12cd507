-- The records of tracked jobs. Fields:
--   state, place   where the job is: a lane, a score, a held group, or "<token> <worker>"
--   number         its number in that group
--   tenant, progress, report (its result or its last error)
--   cancel         set once it must not start again: "before" a run, or "during" one
--   waiters        the listeners to tell when it ends

local UNENDED_MS = 30 * 86400 * 1000 -- for a job that was deleted behind our back
local MAIL_SECONDS = 60

-- Returns whether the job has been cancelled. That record must not expire before the job ends.
function locate(header, state, place, delay)
  redis.call('HSET', header.record, 'state', state, 'place', place)
  if redis.call('HEXISTS', header.record, 'cancel') == 1 then return true end
  redis.call('PEXPIRE', header.record, milliseconds(delay or 0, UNENDED_MS))
end

local function close_record(header, ending, report)
  local waiters, tenant = unpack(redis.call('HMGET', header.record, 'waiters', 'tenant'))
  if tenant and tenant ~= '' then set_owner(tenant, 'job ' .. header.jid, now() + header.track_ms / 1000) end
  for listener in string.gmatch(waiters or '', '%x+') do
    redis.call('RPUSH', KEY.ended .. listener, header.jid)
    redis.call('EXPIRE', KEY.ended .. listener, MAIL_SECONDS)
  end
  redis.call('HSET', header.record, 'state', ending, 'report', report or '')
  redis.call('HDEL', header.record, 'place', 'number', 'cancel', 'waiters')
  redis.call('PEXPIRE', header.record, milliseconds(0, header.track_ms))
end
