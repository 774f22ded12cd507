#!lua
-- Enters records and batches in their tenants' indexes; see lib/owned.lua.
--
-- Request: jids, batches.
--include owned
--include header

load_features()
local request = cjson.decode(ARGV[1])

local function expiry(key)
  local ms = redis.call('PTTL', key)
  return ms == -1 and math.huge or now() + ms / 1000
end

for _, jid in ipairs(request.jids) do
  local tenant, place = unpack(redis.call('HMGET', KEY.job .. jid, 'tenant', 'place'))
  if tenant and tenant ~= '' and not place then set_owner(tenant, 'job ' .. jid, expiry(KEY.job .. jid)) end
end

for _, batch in ipairs(request.batches) do
  local key, tenants = KEY.batch .. batch, {}
  for _, callback in ipairs(redis.call('HMGET', key, 'on_complete', 'on_success', 'on_death')) do
    tenants[#tenants + 1] = string.match(callback or '', '^%S+ ([^|\n]+)|')
  end
  if tenants[1] then
    redis.call('HSETNX', key, 'tenants', table.concat(tenants, ' '))
    set_batch_owners(batch, expiry(key))
  end
end
return 1
