-- A job with a lock, a batch or a record is tied, and its payload starts with what ties it; see
-- core/ties.py. So any script can tell, and one look is all that other jobs pay.
local TIES = '^{"fairkiq":{"ties":"([%w%%_.~-]+) (%x*) (%l*) (%d+) (%x*) (%d+)"'

-- `at` is where in the text the payload starts. Returns nil for a job with no ties.
local function ties_of(text, at)
  local jid, lock, hold, lock_ms, batch, track_ms = string.match(text, TIES, at)
  return jid and {
    jid = jid,
    lock = lock ~= '' and KEY.lock .. lock,
    hold = hold,
    lock_ms = math.min(lock_ms, 1e14),
    batch = batch ~= '' and batch,
    record = track_ms ~= '0' and KEY.job .. jid,
    track_ms = math.min(track_ms, 1e14),
  }
end

local function is_job(text, jid, at)
  local ties = ties_of(text, at)
  return ties and ties.jid == jid and ties
end

-- As text, so that what is noted of a job's place is exactly its score.
local function score_of(time) return string.format('%.6f', time) end

local function milliseconds(seconds, more) return string.format('%d', seconds * 1000 + more) end
