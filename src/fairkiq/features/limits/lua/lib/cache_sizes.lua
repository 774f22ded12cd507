-- Brings some of one tenant's lanes or groups up to date in the cache. Doing it twice does no harm.
local function cache_sizes(tenant, prefix, ids)
  local cache, keys, fields, changes = KEY.backlog .. tenant, {}, {}, {}
  for i, id in ipairs(ids) do keys[i] = prefix .. id end
  for i, cached in ipairs(call_many('HMGET', cache, keys)) do
    local size, queue = redis.call(prefix == KEY.lane and 'LLEN' or 'ZCARD', keys[i]), string.match(ids[i], '|([^|]*)|')
    changes[queue] = (changes[queue] or 0) + size - (cached or 0)
    if size > 0 then fields[#fields + 1], fields[#fields + 2] = keys[i], size else redis.call('HDEL', cache, keys[i]) end
  end
  call_many('HSET', cache, fields)
  for queue, change in pairs(changes) do
    for _, scope in ipairs({tenant_scopes(tenant, queue)}) do redis.call('HINCRBY', cache, scope, change) end
  end
end
