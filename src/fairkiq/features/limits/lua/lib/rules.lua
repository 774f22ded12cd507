-- Rules: the pauses, weights and limits of three kinds of scope.
--   acme|         a tenant           acme|mail|    a tenant in one queue      *|mail|   a queue
-- A tenant's scope is also the start of the ids of its lanes and held groups.
-- A rule is a flat JSON object. A limit in it reads "<running> <starts> <seconds>", 0 for none.
-- A tenant's plan has the same form, and the rule for that tenant outranks it.
--include basics

local NO_RULE = {}
local rules, plans, any_rules = {}, {}, nil

-- False in a store that uses none of this and has no bulky lanes, which then pays one command for it.
local function has_rules()
  if any_rules == nil then
    any_rules = redis.call('EXISTS', KEY.rules, KEY.plans, KEY.running, KEY.timers, KEY.bulky) > 0
  end
  return any_rules
end

local function load_into(loaded, key, names)
  for i, json in ipairs(call_many('HMGET', key, names)) do
    loaded[names[i]] = json and cjson.decode(json) or NO_RULE
  end
end

local function load_rules(scopes) load_into(rules, KEY.rules, scopes) end

local function rule(scope)
  if not rules[scope] then load_rules({scope}) end
  return rules[scope]
end

-- A tenant's weight, limit or max_backlog across all queues.
local function tenant_term(tenant, name)
  if not plans[tenant] then load_into(plans, KEY.plans, {tenant}) end
  return rule(tenant .. '|')[name] or plans[tenant][name]
end

local function queue_scope(queue) return '*|' .. queue .. '|' end

local function tenant_scopes(tenant, queue) return tenant .. '|', tenant .. '|' .. queue .. '|' end

-- Two commands for what would be three for each tenant.
local function load_tenant_rules(tenants, queue)
  local scopes = {}
  for i, tenant in ipairs(tenants) do
    scopes[2 * i - 1], scopes[2 * i] = tenant_scopes(tenant, queue)
  end
  load_rules(scopes)
  load_into(plans, KEY.plans, tenants)
end

local function tenant_weight(tenant, queue)
  local _, here = tenant_scopes(tenant, queue)
  return rule(here).weight or tenant_term(tenant, 'weight') or 1
end

-- What an operator has set comes before what the code declares.
local function queue_limit(queue)
  local own = rule(queue_scope(queue))
  return own.limit or own.declared_limit
end

-- The tenant's limit across queues, and its limit in this one.
local function tenant_limits(tenant, queue)
  local _, here = tenant_scopes(tenant, queue)
  local each = rule(queue_scope(queue))
  return tenant_term(tenant, 'limit'), rule(here).limit or each.tenant_limit or each.declared_tenant_limit
end
