-- The payload of a job with a lock, a batch or a record starts with a header that names them; see
-- job/header.py. So any script can tell, and one look is all that other jobs pay.
--include lanes

local HEADER = '^{"fairkiq":{"ties":"([%w%%_.~-]+) (%x*) (%l*) (%d+) (%x*) (%d+)"'

-- Lua makes a script's functions anew in each call, so these wait for the first job with a header.
local unlock, relock, renew_lock, locate, finish, member_ran, admit_with_header, is_job, score_of
local members, is_joinable, add_member, keep_batch, advance, forget_idle_batches
local header_of

local function load_features()
  if finish then return end
--include header_helpers
--include locks
--include records
--include batches
--include finish
--include admit_with_header
end

-- `at` is where in the text the payload starts. Returns nil for a job with no header.
function header_of(text, at)
  local jid, lock, lock_until, lock_ms, batch, track_ms = string.match(text, HEADER, at)
  if not jid then return end
  load_features()
  return {
    jid = jid,
    lock = lock ~= '' and KEY.lock .. lock,
    lock_until = lock_until,
    lock_ms = math.min(lock_ms, 1e14),
    batch = batch ~= '' and batch,
    record = track_ms ~= '0' and KEY.job .. jid,
    track_ms = math.min(track_ms, 1e14),
  }
end
