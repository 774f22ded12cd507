#!lua flags=allow-oom
-- Takes jobs off a key, if they are still there, and deletes them or sends them on.
--
-- Request: kind, name, destinations (absent to delete), and for a list first and last: the
--   positions between which they were seen; bodies, as in lib/dispatch.lua. Then the n entries, which
--   for a set are its members, then any replacements, and the bodies.
-- Returns how many.
--include job_keys
--include holds
--include dispatch

local DRIFT, GONE = 300, 'gone' -- how far they may have moved up since; what stands in for them
local MAX_BYTES = 2000000 -- of payloads that it must read. It leaves the rest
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
  local bytes = 0
  for i = 1, count do
    local member = ARGV[i + 1]
    if bytes < MAX_BYTES and (kind == 'set' and is_in_set(name, member) or redis.call('ZSCORE', key, member)) then
      local tenant = kind == 'set' and parse_id(member)
      present[#present + 1], bytes = i, bytes + (tenant and redis.call('HSTRLEN', KEY.payloads .. tenant, member) or 0)
    end
  end
end
if #present == 0 then return 0 end

local entries, headers, payloads, destinations = {}, {}, {}, {}
for n, i in ipairs(present) do
  entries[n], payloads[n] = ARGV[i + 1], ARGV[count + i + 1]
  headers[n] = kind == 'set' and header_of(payload_of(entries[n])) or header_of(entries[n], kind == 'held' and held_payload_at(entries[n]) or 1)
  destinations[n] = request.destinations and request.destinations[i]
end
if request.destinations then dispatch(payloads, destinations, request) end

if is_list(kind) then
  -- One pass from the nearer end removes them all.
  for _, position in ipairs(positions) do redis.call('LSET', key, -position - 1, GONE) end
  redis.call('LREM', key, 2 * positions[1] > redis.call('LLEN', key) and #entries or -#entries, GONE)
  if kind == 'lane' then forget_lane_if_empty(name) end
elseif kind == 'set' then
  remove_from_set(name, entries)
else
  call_many('ZREM', key, entries)
  forget_group_if_empty(name)
  if request.destinations then invalidate((parse_group(name))) end -- or a worker's cache would hold them again
end

for n = 1, #entries do
  if headers[n] and request.destinations then
    delete_body_unless_in(headers[n], payloads[n])
  elseif headers[n] and key == KEY.dead then
    forget_dead(headers[n], 'cancelled')
  elseif headers[n] then
    finish(headers[n], 'cancelled')
  end
end
return #present
