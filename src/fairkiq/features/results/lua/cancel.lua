#!lua flags=allow-oom
-- Marks a tracked job so that it never starts again, and looks for its payload to end it now.
-- One that is not found ends when a worker claims it.
--
-- Request: jid, skip (how many jobs from each end of its place earlier calls have looked at).
-- Returns {its state, or nil with no record; the next skip, if there is more to look at}.
--include holds
--include sets
--include header

load_features()
local MAX_JOBS, MAX_BYTES, STEP = 500, 1000000, 20
local request = cjson.decode(ARGV[1])
local record = KEY.job .. request.jid
local state, place, number = unpack(redis.call('HMGET', record, 'state', 'place', 'number'))
if not place then return {state} end

local is_new = redis.call('HSETNX', record, 'cancel', state == 'running' and 'during' or 'before') == 1
redis.call('PERSIST', record)
if state == 'running' then
  local token, identity = string.match(place, '^(%d+) (.*)$')
  local worker = KEY.worker .. identity
  if is_new and redis.call('EXISTS', worker) == 1 then
    redis.call('HSET', worker, 'cancels', (redis.call('HGET', worker, 'cancels') or '') .. ' ' .. token)
  end
  return {'cancelled'}
end

if state == 'scheduled' or state == 'retrying' then
  local set = state == 'scheduled' and 'schedule' or 'retry'
  local member = find_in_set(set, place, request.jid)
  if member then
    local header = header_of(payload_of(member))
    remove_from_set(set, {member})
    finish(header, 'cancelled')
  end
  return {'cancelled'}
end

local is_held, is_lane = state == 'held', parse_lane(place)
local key = (is_held and KEY.held or is_lane and KEY.lane or KEY.sidekiq_list) .. place

local function end_if_it_is(entry, back)
  local header = is_job(entry, request.jid, is_held and held_payload_at(entry) or 1)
  if not header then return end
  if is_held then
    redis.call('ZREM', key, entry)
    forget_group_if_empty(place)
  else
    redis.call('LREM', key, back and -1 or 1, entry)
    if is_lane then forget_lane_if_empty(place) end
  end
  finish(header, 'cancelled')
  return true
end

local numbered = is_held and number and redis.call('ZRANGE', key, number, number, 'BYSCORE')[1]
if numbered and end_if_it_is(numbered) then return {'cancelled'} end

-- A list has no index, so it is searched from both ends.
local bytes = 0
for from = request.skip, request.skip + MAX_JOBS - 1, STEP do
  if bytes > MAX_BYTES then return {'cancelled', from} end
  for _, back in ipairs({false, true}) do
    local first = back and -from - STEP or from
    local entries = redis.call(is_held and 'ZRANGE' or 'LRANGE', key, first, first + STEP - 1)
    for _, entry in ipairs(entries) do
      if end_if_it_is(entry, back) then return {'cancelled'} end
      bytes = bytes + #entry
    end
    if #entries < STEP and not back then return {'cancelled'} end
  end
end
return {'cancelled', request.skip + MAX_JOBS}
