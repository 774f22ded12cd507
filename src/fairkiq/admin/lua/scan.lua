#!lua flags=no-writes
-- Looks through a bounded stretch of some keys for jobs whose text has certain words.
--
-- Request: kind, names, words (in lower case), most, newest_first (for a set), and where to start
--   on the first key: after `offset` jobs, which in a sorted set count from the first at `score`.
-- Returns {{name, score, offset, entry, ...}, how many jobs it looked at, and then where to go on:
--   the key's place among the names, from 0, and a score and an offset}.
--include job_keys

local MAX_JOBS, MAX_BYTES, KEY_COST = 1000, 400000, 5
local request = cjson.decode(ARGV[1])
local found, seen, work, bytes, step = {}, 0, 0, 0, 8
local score, offset = request.score, request.offset

local function has_words(entry)
  local text = request.words[1] and string.lower(entry)
  for _, word in ipairs(request.words) do
    if not string.find(text, word, 1, true) then return false end
  end
  return true
end

local function read_set(key)
  local before = 0
  if score ~= '' and request.newest_first then before = redis.call('ZCOUNT', key, '(' .. score, '+inf') end
  if score ~= '' and not request.newest_first then before = redis.call('ZCOUNT', key, '-inf', '(' .. score) end
  local first, entries, scores = before + offset, {}, {}
  local page = redis.call(request.newest_first and 'ZREVRANGE' or 'ZRANGE', key, first, first + step - 1, 'WITHSCORES')
  for i = 1, #page / 2 do entries[i], scores[i] = page[2 * i - 1], page[2 * i] end
  return entries, scores
end

for place, name in ipairs(request.names) do
  local key, asked, entries, scores = job_key(request.kind, name)
  repeat
    if work >= MAX_JOBS or bytes >= MAX_BYTES then return {found, seen, place - 1, score, offset} end
    if is_list(request.kind) then entries = read_list(key, offset, step) else entries, scores = read_set(key) end
    for i, entry in ipairs(entries) do
      if scores and scores[i] ~= score then score, offset = scores[i], 0 end
      if has_words(entry) then
        if #found == 4 * request.most then return {found, seen, place - 1, score, offset} end
        for _, item in ipairs({name, score, offset, entry}) do found[#found + 1] = item end
      end
      offset, seen, bytes = offset + 1, seen + 1, bytes + #entry
    end
    -- Pages grow only while jobs are small. Reaching far into a list takes time as well.
    work = work + #entries + KEY_COST + (scores and 0 or offset / 3000)
    asked, step = step, math.max(1, math.min(4 * step, 500, math.floor(seen * 200000 / (bytes + 1))))
    if seen == 0 then step = asked end
  until #entries < asked
  score, offset = '', 0
end
return {found, seen}
