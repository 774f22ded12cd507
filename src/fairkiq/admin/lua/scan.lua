#!lua flags=no-writes
-- Looks through a bounded stretch of some keys for jobs whose text has certain words.
--
-- Request: kind, names, words (in lower case), most, tenant (for a set; "" for all), and where to
--   start on the first key: after `offset` jobs, which in a sorted set count from the first at `score`.
-- Returns {{name, score, offset, entry, ...}, how many jobs it looked at, and then where to go on:
--   the key's place among the names, from 0, and a score and an offset}.
--include job_keys

local MAX_JOBS, MAX_BYTES, MAX_BODY_BYTES, KEY_COST = 1000, 400000, 4000000, 5
local request = cjson.decode(ARGV[1])
local found, seen, work, bytes, body_bytes, step = {}, 0, 0, 0, 0, 2
local score, offset = request.score, request.offset

local function has_words(entry)
  local text = request.words[1] and string.lower(entry)
  for _, word in ipairs(request.words) do
    if not string.find(text, word, 1, true) then return false end
  end
  return true
end

local newest_first = request.kind == 'set' and request.names[1] == 'dead'

-- A page of one sorted set, as {member, score, ...}, and how many of `skip` it has used up.
local function read_page(key, skip)
  local before = 0
  if score ~= '' then
    before = newest_first and redis.call('ZCOUNT', key, '(' .. score, '+inf') or redis.call('ZCOUNT', key, '-inf', '(' .. score)
    skip = math.min(skip, redis.call('ZCOUNT', key, score, score))
  end
  return redis.call(newest_first and 'ZREVRANGE' or 'ZRANGE', key, before + skip, before + skip + step - 1, 'WITHSCORES'), skip
end

-- Sidekiq's set and the tenants' are read as one, with Sidekiq's first where scores are equal.
local function read_set(key, name)
  local theirs, skipped = read_page(key, offset)
  local own_key = request.tenant == '' and KEY.set .. name or tenant_set(name, request.tenant)
  local ours = request.kind == 'set' and read_page(own_key, offset - skipped) or {}
  local entries, scores, i, j, sign = {}, {}, 1, 1, newest_first and -1 or 1
  for n = 1, math.min(step, (#theirs + #ours) / 2) do
    if not ours[j] or theirs[i] and sign * theirs[i + 1] <= sign * ours[j + 1] then
      entries[n], scores[n], i = theirs[i], theirs[i + 1], i + 2
    else
      entries[n], scores[n], j = entry_of(ours[j]), ours[j + 1], j + 2
    end
  end
  return entries, scores
end

-- A body is not searched, but Python reads those of the jobs that are found. Its id starts with its size.
local function body_size(entry)
  return tonumber(string.match(entry, '^[^{]*{"fairkiq":{"ties":"[^"]* body=(%x%x%x%x%x%x%x%x)') or '0', 16)
end

for place, name in ipairs(request.names) do
  local key, asked, entries, scores = job_key(request.kind, name)
  repeat
    if work >= MAX_JOBS or bytes >= MAX_BYTES then return {found, seen, place - 1, score, offset} end
    if is_list(request.kind) then entries = read_list(key, offset, step) else entries, scores = read_set(key, name) end
    for i, entry in ipairs(entries) do
      if scores and scores[i] ~= score then score, offset = scores[i], 0 end
      if has_words(entry) then
        if #found == 4 * request.most or body_bytes > MAX_BODY_BYTES then return {found, seen, place - 1, score, offset} end
        body_bytes = body_bytes + body_size(entry)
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
