-- The records of tracked jobs. Fields:
--   state, place   where the job is: a lane, a score, a held group, or "<token> <worker>"
--   tenant, progress, report (its result or its last error)
--   cancel         set once it must not start again: "before" a run, or "during" one
--   waiters        the mailboxes to tell when it ends

local UNENDED_MS = 30 * 86400 * 1000 -- for a job that was deleted behind our back
local MAIL_SECONDS = 60

-- Returns whether the job has been cancelled. That record must not expire before the job ends.
function locate(ties, state, place, delay)
  redis.call('HSET', ties.record, 'state', state, 'place', place)
  if redis.call('HEXISTS', ties.record, 'cancel') == 1 then return true end
  redis.call('PEXPIRE', ties.record, milliseconds(delay or 0, UNENDED_MS))
end

local function close_record(ties, ending, report)
  for mailbox in string.gmatch(redis.call('HGET', ties.record, 'waiters') or '', '%x+') do
    redis.call('RPUSH', KEY.mail .. mailbox, ties.jid)
    redis.call('EXPIRE', KEY.mail .. mailbox, MAIL_SECONDS)
  end
  redis.call('HSET', ties.record, 'state', ending, 'report', report or '')
  redis.call('HDEL', ties.record, 'place', 'cancel', 'waiters')
  redis.call('PEXPIRE', ties.record, milliseconds(0, ties.track_ms))
end
