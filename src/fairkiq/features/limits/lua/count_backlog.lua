#!lua flags=no-writes
-- Request: scope (a tenant's). Returns {jobs waiting, jobs held}.
--include backlog

return {backlog(cjson.decode(ARGV[1]).scope)}
