-- Seconds on Redis's clock, the only one that the whole fleet shares. It stands still in a script.
local time
local function now()
  if not time then
    local reply = redis.call('TIME')
    time = reply[1] + reply[2] / 1e6
  end
  return time
end

-- redis.call with items[first..last] as the last arguments. unpack() fails on long lists.
local function call_many(command, key, items, first, last)
  first, last = first or 1, last or #items
  if last < first then return {} end
  if last - first < 1000 then return redis.call(command, key, unpack(items, first, last)) end
  local replies = {}
  for from = first, last, 1000 do
    local reply = redis.call(command, key, unpack(items, from, math.min(from + 999, last)))
    for _, item in ipairs(type(reply) == 'table' and reply or {}) do
      replies[#replies + 1] = item
    end
  end
  return replies
end

-- Up to `count` members that start with `prefix`, from a sorted set whose scores are all 0.
-- `after` is the last member of the page before.
local function by_prefix(key, prefix, after, count)
  local from = after and after ~= '' and '(' .. after or '[' .. prefix
  return redis.call('ZRANGE', key, from, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', 0, count)
end

local scheduled, serial = 0, 0 -- for sets.lua, which a script may have in several blocks
