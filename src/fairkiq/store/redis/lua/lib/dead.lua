-- Dead jobs. They are kept up to an age, and up to a number for all tenants together.
--include sets
--include header

local spare_trims = 200 -- on top of one for each death, so that a lowered limit is reached in steps

-- For a job that has left the dead set for good. Its batch stops waiting for it to be revived.
local function forget_dead(header, count)
  if header.batch then member_ran(header.batch, header.jid, nil, count) end
  delete_body(header)
end

-- The set whose oldest job is to go, if any is. `limits` is {jobs, seconds}.
local function set_to_trim(limits)
  local timeline = KEY.set .. 'dead'
  for _, key in ipairs({timeline, KEY.dead}) do
    if (first_score(key) or math.huge) <= now() - limits[2] then return key end
  end
  if redis.call('ZCARD', timeline) + redis.call('ZCARD', KEY.dead) <= limits[1] then return end
  local largest = redis.call('ZRANGE', KEY.dead_ranks, '-1', '-1', 'WITHSCORES')
  return tonumber(largest[2] or 0) > (dead_rank(KEY.dead) or 0) and KEY.set .. largest[1] or KEY.dead
end

local function move_to_dead(destination, payload, limits)
  add_to_set('dead', destination, {in_order(now()), payload})
  spare_trims = spare_trims + 1
  while spare_trims > 0 do
    local key = set_to_trim(limits)
    if not key then break end
    local oldest = redis.call('ZRANGE', key, '0', '0')[1]
    local payload = payload_of(oldest)
    local header = header_of(payload)
    remove_from_set('dead', {oldest})
    if header then forget_dead(header, 'gone') end
    spare_trims = spare_trims - 1 - #payload / 10000
  end
end
