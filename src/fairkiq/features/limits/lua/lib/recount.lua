-- Keeps up the cache of backlog.lua, for the tenants that have one.
--include rules

local has_backlog_cache = {}

-- Call it whenever a lane (with KEY.lane) or a held group (with KEY.held) has changed in size.
local function recount(prefix, id)
  local tenant = string.byte(id) ~= 124 and has_rules() and string.match(id, '^[^|]*') -- | for no tenant
  if not tenant then return end
  if has_backlog_cache[tenant] == nil then has_backlog_cache[tenant] = redis.call('EXISTS', KEY.backlog .. tenant) == 1 end
  if has_backlog_cache[tenant] then
    --include cache_sizes
    cache_sizes(tenant, prefix, {id})
  end
end
