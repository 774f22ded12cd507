#!lua flags=allow-oom
-- Changes rules. It works on a full Redis, which is when an operator most needs it.
--
-- Request: changes; see lib/change_rule.lua.
--include change_rule

change_rules(cjson.decode(ARGV[1]).changes)
return 1
