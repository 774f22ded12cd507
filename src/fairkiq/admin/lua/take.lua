#!lua flags=allow-oom
-- Takes jobs off a key, if they are still there, and deletes them or sends them on.
--
-- Request: kind, name, destinations (absent to delete), and for a list first and last: the
--   positions between which they were seen. Then the n entries, then any replacements.
-- Returns how many.
--include job_keys
--include holds
--include dispatch

local DRIFT, GONE = 300, 'gone' -- how far they may have moved up since; what stands in for them
local request = cjson.decode(ARGV[1])
local kind, name, key = request.kind, request.name, job_key(request.kind, request.name)
local count = request.destinations and #request.destinations or #ARGV - 1

-- Which of them are there, and where.
local present, positions = {}, {}
if is_list(kind) then
  local wanted, from = {}, math.max(0, request.first - DRIFT)
  for i = count, 1, -1 do wanted[ARGV[i + 1]] = {i, wanted[ARGV[i + 1]]} end
  for at, entry in ipairs(read_list(key, from, request.last - from + 1)) do
    if wanted[entry] then
      present[#present + 1], positions[#positions + 1] = wanted[entry][1], from + at - 1
      wanted[entry] = wanted[entry][2]
    end
  end
else
  for i, score in ipairs(call_many('ZMSCORE', key, ARGV, 2, count + 1)) do
    if score then present[#present + 1] = i end
  end
end
if #present == 0 then return 0 end

local entries, payloads, destinations = {}, {}, {}
for n, i in ipairs(present) do
  entries[n], payloads[n] = ARGV[i + 1], ARGV[count + i + 1]
  destinations[n] = request.destinations and request.destinations[i]
end
if request.destinations then dispatch(payloads, destinations) end

if is_list(kind) then
  -- One pass from the nearer end removes them all.
  for _, position in ipairs(positions) do redis.call('LSET', key, -position - 1, GONE) end
  redis.call('LREM', key, 2 * positions[1] > redis.call('LLEN', key) and #entries or -#entries, GONE)
  if kind == 'lane' then forget_lane_if_empty(name) end
else
  call_many('ZREM', key, entries)
  if kind == 'held' then forget_group_if_empty(name) end
end

if request.destinations and kind == 'held' then
  invalidate((parse_group(name))) -- or a worker that caches the denial would hold them again
elseif not request.destinations then
  for _, entry in ipairs(entries) do
    local header = header_of(entry, kind == 'held' and held_payload_at(entry) or 1)
    if header and key ~= KEY.dead then
      finish(header, 'cancelled')
    elseif header and header.batch then -- which has waited for it to be revived
      member_ran(header.batch, header.jid, nil, 'cancelled')
    end
  end
end
return #present
