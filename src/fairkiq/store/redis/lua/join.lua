#!lua flags=allow-oom
-- Gives a new worker its lease, unless the stored format is newer than it reads. The first to find
-- an older format raises it, which shuts out older workers, and calls for the migration.
--
-- Request: worker, lease (seconds), format, queues {name: weight, or position under strict order},
--   declared (see lib/declared.lua), jobs (their names, as JSON).
-- Returns the stored format. It is older than the worker's only while older workers are running.
--include declared

local request = cjson.decode(ARGV[1])
redis.call('SET', KEY.format, request.format, 'NX')
local format = tonumber(redis.call('GET', KEY.format))
if format < request.format and redis.call('ZCOUNT', KEY.leases, now(), '+inf') == 0 then
  format = request.format
  redis.call('SET', KEY.format, format)
  redis.call('SADD', KEY.migration, '')
end

if format == request.format and redis.call('EXISTS', KEY.worker .. request.worker) == 0 then
  local expires = now() + request.lease
  local fields = {'exchange', 0, 'expires', expires, 'jobs', request.jobs, 'declared', cjson.encode(request.declared)}
  for queue, weight in pairs(request.queues) do
    fields[#fields + 1] = 'queue:' .. queue
    fields[#fields + 1] = weight
  end
  redis.call('ZADD', KEY.leases, expires, request.worker)
  call_many('HSET', KEY.worker .. request.worker, fields)
  redeclare(request.declared, true)
end
return format
