#!lua flags=allow-oom
-- Stores a tenant's plan, with effect at the next enqueue and claim.
--
-- Request: tenant, version (of the latest invalidation before the plan was asked for). Then the
-- plan, or "" for none. Returns 0 if it may be stale, and was not stored.
--include change_rule

local request = cjson.decode(ARGV[1])
local tenant, plan = request.tenant, ARGV[2]
local before = redis.call('HGET', KEY.plans, tenant) or ''
if plan == before then return 1 end
if is_invalidated(tenant, request.version) then return 0 end

if plan == '' then redis.call('HDEL', KEY.plans, tenant) else redis.call('HSET', KEY.plans, tenant, plan) end
forget_backlog_cache(tenant)
local has_work = unpark(tenant .. '|') > 0
-- Most first plans come before the tenant's first job, and this looks at every claim of the fleet.
if (has_work or before ~= '') and has_cap(tenant_term(tenant, 'limit')) then count_claims_under_new_caps() end
return 1
