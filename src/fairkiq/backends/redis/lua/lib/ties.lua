-- A job with a lock, a batch or a record is tied, and its payload starts with what ties it; see
-- core/ties.py. So any script can tell, and one look is all that other jobs pay.
--include lanes

local TIES = '^{"fairkiq":{"ties":"([%w%%_.~-]+) (%x*) (%l*) (%d+) (%x*) (%d+)"'

-- Lua makes a script's functions anew in each call, so these wait for the first tied job.
local unlock, relock, renew_lock, locate, finish, member_ran, admit_tied, is_job, score_of
local members, is_joinable, add_member, keep_batch, advance, forget_idle_batches
local ties_of

local function load_ties()
  if finish then return end
--include tied/helpers
--include tied/locks
--include tied/records
--include tied/batches
--include tied/finish
--include tied/admission
end

-- `at` is where in the text the payload starts. Returns nil for a job with no ties.
function ties_of(text, at)
  local jid, lock, hold, lock_ms, batch, track_ms = string.match(text, TIES, at)
  if not jid then return end
  load_ties()
  return {
    jid = jid,
    lock = lock ~= '' and KEY.lock .. lock,
    hold = hold,
    lock_ms = math.min(lock_ms, 1e14),
    batch = batch ~= '' and batch,
    record = track_ms ~= '0' and KEY.job .. jid,
    track_ms = math.min(track_ms, 1e14),
  }
end
