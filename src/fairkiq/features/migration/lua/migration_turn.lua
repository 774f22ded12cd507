#!lua flags=allow-oom
-- Lets one worker at a time migrate. Every step is safe to repeat, so this only saves work.
-- KEY.migration has the parts that are done, and is only in a store that had an older format.
--
-- Request: who, ms, parts. Returns those of the parts that are left, or nil if it is not its turn.
--include basics

local request, left = cjson.decode(ARGV[1]), {}
if redis.call('EXISTS', KEY.migration) == 0 then return left end
for i, is_done in ipairs(call_many('SMISMEMBER', KEY.migration, request.parts)) do
  if is_done == 0 then left[#left + 1] = request.parts[i] end
end
if not left[1] then return left end
if (redis.call('GET', KEY.migrator) or request.who) ~= request.who then return nil end
redis.call('SET', KEY.migrator, request.who, 'PX', request.ms)
return left
