#!lua flags=no-writes
-- Reads some processes, ours or Ruby's, with what they are running.
--
-- ARGV: whether to include our payloads ("1" or ""), then identities.
-- Returns, for as many as fit in one call: {info, busy, beat, quiet, rss, {our claims}, {Ruby's}}.
local MAX_WORK = 1500
local processes, work = {}, 0
for i = 2, #ARGV do
  local key = KEY.process .. ARGV[i]
  local process = redis.call('HMGET', key, 'info', 'busy', 'beat', 'quiet', 'rss')
  local claims, theirs = redis.call('HVALS', KEY.claims .. ARGV[i]), {}
  for n, record in ipairs(claims) do
    work = work + 1 + #record / 500
    if ARGV[1] == '' then claims[n] = string.match(record, '^[^\n]*') end
  end
  if redis.call('EXISTS', KEY.worker .. ARGV[i]) == 0 then
    theirs = redis.call('HVALS', key .. ':work')
    if #theirs == 0 then theirs = redis.call('HVALS', key .. ':workers') end
  end
  process[6], process[7] = claims, theirs
  processes[i - 1], work = process, work + 10 + #theirs
  if work > MAX_WORK then break end
end
return processes
