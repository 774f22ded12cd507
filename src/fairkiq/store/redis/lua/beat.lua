#!lua flags=allow-oom
-- Renews leases, and shows their processes to Sidekiq. A lease that was fenced stays gone.
--
-- Request: lease (seconds), day, rtt_us, processes [{identity, info, quiet, rss, concurrency}].
-- Returns {signals sent to these processes, identities whose lease has expired}.
--include ack
--include counters
--include steady

local SIDEKIQ_TTL = 60
local MAX_SHOWN_PAYLOAD = 32000

local request = cjson.decode(ARGV[1])

local function show_work(identity)
  local claims = KEY.claims .. identity
  local tokens, fields = redis.call('HKEYS', claims), {}
  for _, token in ipairs(tokens) do
    if redis.call('HSTRLEN', claims, token) <= MAX_SHOWN_PAYLOAD then
      local record = redis.call('HGET', claims, token)
      local started, _, lane, payload_at = read_claim(record)
      if not (header_of(record, payload_at) or {}).body then
        fields[#fields + 1] = token
        -- The payload goes in as a string, which is not decoded.
        fields[#fields + 1] = cjson.encode({
          queue = (select(3, parse_lane(lane))),
          payload = string.sub(record, payload_at),
          run_at = math.floor(started),
        })
      end
    end
  end
  for _, suffix in ipairs({':work', ':workers'}) do -- Sidekiq renamed it in 6.4.2
    local key = KEY.process .. identity .. suffix
    redis.call('UNLINK', key)
    call_many('HSET', key, fields)
    redis.call('EXPIRE', key, SIDEKIQ_TTL)
  end
  return #tokens
end

local signals = {}
for _, process in ipairs(request.processes) do
  local identity = process.identity
  if redis.call('EXISTS', KEY.worker .. identity) == 1 then
    redis.call('HSET', KEY.worker .. identity, 'expires', now() + request.lease)
    redis.call('ZADD', KEY.leases, now() + request.lease, identity)
    flush_counters(identity, request.day)

    local key = KEY.process .. identity
    redis.call('HSET', key, 'info', process.info, 'busy', show_work(identity), 'beat', now(),
      'quiet', process.quiet, 'rss', process.rss, 'rtt_us', request.rtt_us,
      'concurrency', process.concurrency)
    redis.call('EXPIRE', key, SIDEKIQ_TTL)
    redis.call('SADD', KEY.processes, identity)
    signals[#signals + 1] = redis.call('RPOP', key .. '-signals') or nil
  end
end

load_features()
forget_idle_batches()

-- After a gap in all beats, an expired lease may mean that Redis was away, so every worker gets one
-- whole lease to report back.
if now() - steady_since('beats', request.lease / 2) < request.lease then return {signals, {}} end
return {signals, redis.call('ZRANGE', KEY.leases, '-inf', now(), 'BYSCORE', 'LIMIT', 0, 100)}
