#!lua flags=allow-oom
-- Remembers an operator's action for a day, so that a repeat of it does nothing.
--
-- ARGV: its id, and then its outcome once it has one. With none, the action is about to begin.
-- Returns what was there: nil if it is new, "" while it is under way, or else its outcome.
local key = KEY.done .. ARGV[1]
if ARGV[2] then return redis.call('SET', key, ARGV[2], 'EX', 86400, 'GET') end
return redis.call('SET', key, '', 'EX', 86400, 'NX', 'GET')
