-- Stores new jobs. A refusal reads "backlog", "batch", or "duplicate=<the first job's jid>".
--include lanes
--include backlog
--include ties

-- From ARGV[at] on come groups: destination, due, count, payloads... All of a group's jobs are
-- tied, or none. `due` is "" for now, "+seconds" for a delay, or epoch seconds.
-- Returns " <position from 0>=<refusal>" for each job that is refused.
local function admit_groups(at)
  local position, refused = 0, {''}
  while ARGV[at] do
    local destination, due, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local tenant, _, queue = parse_lane(destination)
    local time = due ~= '' and tonumber(due) + (string.sub(due, 1, 1) == '+' and now() or 0)
    local later = time and time > now()
    local room = tenant and tenant ~= '' and is_governed() and backlog_room(tenant, queue, count) or count
    if later and room > 0 then room = count end -- they add nothing to the backlog yet

    local first = at + 3
    if ties_of(ARGV[first]) then
      for i = 0, count - 1 do
        local refusal = admit_tied(destination, ARGV[first + i], later and in_order(time) or nil, room > 0)
        if refusal then refused[#refused + 1] = position + i .. '=' .. refusal else room = room - 1 end
      end
    else
      for i = room, count - 1 do refused[#refused + 1] = position + i .. '=backlog' end
      if later then
        local entries = {}
        for i = first, first + room - 1 do entries[#entries + 1], entries[#entries + 2] = in_order(time), ARGV[i] end
        call_many('ZADD', KEY.schedule, entries)
      else
        deliver(destination, ARGV, first, first + room - 1)
      end
    end
    at, position = first + count, position + count
  end
  return table.concat(refused, ' ')
end
