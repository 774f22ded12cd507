-- The payload of a job with a lock, a batch, a record or a body starts with a header that names
-- them; see job/header.py. So any script can tell, and one look is all that other jobs pay.
--include lanes

local HEADER = '^{"fairkiq":{"ties":"([%w%%_.~-]+) (%x*) (%l*) (%d+) (%x*) (%d+)([^"]*)"'

-- Lua makes a script's functions anew in each call, so these wait for the first job with a header.
local unlock, relock, renew_lock, locate, finish, member_ran, admit_with_header, is_job, score_of
local members, is_joinable, add_member, set_batch_owners, keep_batch, advance, forget_idle_batches
local keep_body, delete_body, delete_body_unless_in, header_of

local function load_features()
  if finish then return end
  --include features
end

-- `at` is where in the text the payload starts. Returns nil for a job with no header.
function header_of(text, at)
  local jid, lock, lock_until, lock_ms, batch, track_ms, named = string.match(text, HEADER, at)
  if not jid then return end
  load_features()
  local body = string.match(named, ' body=(%x+)')
  return {
    jid = jid,
    body = body and KEY.body .. body,
    lock = lock ~= '' and KEY.lock .. lock,
    lock_until = lock_until,
    lock_ms = math.min(lock_ms, 1e14),
    batch = batch ~= '' and batch,
    record = track_ms ~= '0' and KEY.job .. jid,
    track_ms = math.min(track_ms, 1e14),
  }
end
