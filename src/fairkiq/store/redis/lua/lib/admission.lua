-- Stores new jobs. A rejection reads "backlog", "batch", or "duplicate=<the first job's jid>".
--include lanes
--include backlog
--include sets
--include header

-- From ARGV[at] on come groups: destination, due, count, payloads... All of a group's jobs have
-- a header, or none has. `due` is "" for now, "+seconds" for a delay, or epoch seconds.
-- Returns " <position from 0>=<rejection>" for each job that is refused.
local function admit_groups(at)
  local position, rejected = 0, {''}
  while ARGV[at] do
    local destination, due, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local tenant, _, queue = parse_lane(destination)
    local time = due ~= '' and tonumber(due) + (string.sub(due, 1, 1) == '+' and now() or 0)
    local later = time and time > now()
    local room = tenant and tenant ~= '' and has_rules() and backlog_room(tenant, queue, count) or count

    local first = at + 3
    if header_of(ARGV[first]) then
      for i = 0, count - 1 do
        local rejection, has_grown = admit_with_header(destination, ARGV[first + i], later and in_order(time) or nil, room > 0)
        if rejection then rejected[#rejected + 1] = position + i .. '=' .. rejection end
        if has_grown then room = room - 1 end
      end
    else
      for i = room, count - 1 do rejected[#rejected + 1] = position + i .. '=backlog' end
      if later then
        local entries = {}
        for i = first, first + room - 1 do entries[#entries + 1], entries[#entries + 2] = in_order(time), ARGV[i] end
        add_to_set('schedule', destination, entries)
      else
        deliver(destination, ARGV, first, first + room - 1)
      end
    end
    at, position = first + count, position + count
  end
  return table.concat(rejected, ' ')
end
