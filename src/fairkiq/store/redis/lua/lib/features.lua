-- The features that a header can name, and what they share. header.lua declares their names.
--include sets
--include owned

function is_job(text, jid, at)
  local header = header_of(text, at)
  return header and header.jid == jid and header
end

-- As text, so that what is noted of a job's place is exactly its score.
function score_of(time) return string.format('%.6f', time) end

local function milliseconds(seconds, more) return string.format('%d', seconds * 1000 + more) end

--include bodies
--include locks
--include records
--include batches
--include finish
--include admit_with_header
