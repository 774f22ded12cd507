function is_job(text, jid, at)
  local ties = ties_of(text, at)
  return ties and ties.jid == jid and ties
end

-- As text, so that what is noted of a job's place is exactly its score.
function score_of(time) return string.format('%.6f', time) end

local function milliseconds(seconds, more) return string.format('%d', seconds * 1000 + more) end
