-- A batch is a hash, and three sets of its members that have not succeeded: those that are yet to
-- end a run, those that will be retried, and the dead. A batch inside another is one member.
-- Fields:
--   total, succeeded, cancelled, gone (dead, and beyond reviving), description, created_at, parent
--   tenants (those that it was made for, with spaces between)
--   closed, aborted, doomed (a member has ended badly), complete, over
--   on_complete, on_success, on_death: "<delay> <destination>\n<payload>", until it is enqueued
-- None of it expires while a callback can still come, since that is a payload.

local OVER_SECONDS, IDLE_SECONDS = 86400, 30 * 86400
local STAGES = {'unrun', 'retrying', 'dead'}

local enqueue_callback -- see admission.lua

function members(batch, stage) return KEY.batch .. batch .. ':' .. stage end

function is_joinable(batch)
  local state = redis.call('HMGET', KEY.batch .. batch, 'total', 'over')
  return state[1] and not state[2]
end

function keep_batch(batch, due)
  while batch and redis.call('ZADD', KEY.batches, 'XX', 'GT', 'CH', due, batch) == 1 do
    batch = redis.call('HGET', KEY.batch .. batch, 'parent')
  end
end

function set_batch_owners(batch, expires)
  for tenant in string.gmatch(redis.call('HGET', KEY.batch .. batch, 'tenants') or '', '%S+') do
    set_owner(tenant, 'batch ' .. batch, expires)
  end
end

function add_member(batch, member)
  redis.call('HINCRBY', KEY.batch .. batch, 'total', redis.call('SADD', members(batch, 'unrun'), member))
end

-- Moves a member to a stage, or with none out of the batch. False if it is not there any more.
local function restage(batch, member, stage)
  for _, from in ipairs(STAGES) do
    if redis.call('SREM', members(batch, from), member) == 1 then
      if stage then redis.call('SADD', members(batch, stage), member) end
      return true
    end
  end
end

local function call_back(batch, event)
  local callback = redis.call('HGET', KEY.batch .. batch, event)
  if callback then
    redis.call('HDEL', KEY.batch .. batch, event)
    enqueue_callback(string.match(callback, '^(%S+) (%S+)\n(.*)$'))
  end
end

-- Enqueues the callbacks whose time has come, and then tells the parent.
function advance(batch)
  local key = KEY.batch .. batch
  local closed, doomed, aborted, gone, cancelled, parent =
    unpack(redis.call('HMGET', key, 'closed', 'doomed', 'aborted', 'gone', 'cancelled', 'parent'))
  if not closed then return end
  local complete = redis.call('EXISTS', members(batch, 'unrun')) == 0
  if not (doomed or complete) then return end

  if doomed then call_back(batch, 'on_death') end
  if complete then
    redis.call('HSET', key, 'complete', 1)
    call_back(batch, 'on_complete')
  end
  local over = redis.call('EXISTS', members(batch, 'unrun'), members(batch, 'retrying'), members(batch, 'dead')) == 0
  local succeeded = over and not (aborted or gone or cancelled)
  if succeeded then call_back(batch, 'on_success') end
  if over then
    redis.call('HDEL', key, 'on_success', 'on_death')
    redis.call('HSET', key, 'over', 1)
    redis.call('EXPIRE', key, OVER_SECONDS)
    set_batch_owners(batch, now() + OVER_SECONDS)
    redis.call('ZREM', KEY.batches, batch)
  end

  if parent and is_joinable(parent) then
    keep_batch(parent, now())
    if doomed or (over and not succeeded) then redis.call('HSET', KEY.batch .. parent, 'doomed', 1) end
    if over and restage(parent, batch) then
      redis.call('HINCRBY', KEY.batch .. parent, succeeded and 'succeeded' or gone and 'gone' or 'cancelled', 1)
    elseif complete and not over then
      restage(parent, batch, redis.call('EXISTS', members(batch, 'retrying')) == 1 and 'retrying' or 'dead')
    end
    advance(parent)
  end
end

-- `stage` is where the member goes, and `count` the field that it adds to.
function member_ran(batch, member, stage, count, due)
  if not restage(batch, member, stage) then return end
  if count then redis.call('HINCRBY', KEY.batch .. batch, count, 1) end
  if stage == 'dead' or (count and count ~= 'succeeded') then redis.call('HSET', KEY.batch .. batch, 'doomed', 1) end
  keep_batch(batch, due or now())
  advance(batch)
end

local function forget_batch(batch)
  set_batch_owners(batch, 0)
  for _, stage in ipairs(STAGES) do redis.call('UNLINK', members(batch, stage)) end
  redis.call('UNLINK', KEY.batch .. batch)
  redis.call('ZREM', KEY.batches, batch)
end

function forget_idle_batches()
  for _, batch in ipairs(redis.call('ZRANGE', KEY.batches, '-inf', now() - IDLE_SECONDS, 'BYSCORE', 'LIMIT', 0, 20)) do
    forget_batch(batch)
  end
end
