-- The limits that workers' code declares, as {scope: {field: limit, or null}}.
-- Deploys overlap, so one is removed only when no live worker declares it any more.
--include change_rule

local fleet

-- What live workers say of a limit: the current one if any declares it, else another, else null.
-- nil if none serves that queue.
local function declared_by_fleet(scope, name)
  if not fleet then
    fleet = {}
    for i, worker in ipairs(redis.call('ZRANGE', KEY.leases, 0, -1)) do
      fleet[i] = cjson.decode(redis.call('HGET', KEY.worker .. worker, 'declared') or '{}')
    end
  end
  local found
  for _, declared in ipairs(fleet) do
    local theirs = declared[scope] and declared[scope][name]
    if theirs == rule(scope)[name] then return theirs end
    if theirs and (found == nil or found == cjson.null) then found = theirs end
  end
  return found
end

-- Call it with a worker's declarations once it has joined, and once it has left.
local function redeclare(declared, joined)
  local changes = {}
  for scope, fields in pairs(declared) do
    changes[scope] = {}
    for name, own in pairs(fields) do
      if joined and own ~= cjson.null then
        changes[scope][name] = own
      elseif rule(scope)[name] then
        changes[scope][name] = declared_by_fleet(scope, name)
      end
    end
  end
  change_rules(changes)
end
