-- The functions of enforcement.lua, which a store with no rules does not pay to make.
--include lanes
--include rules

local queue_room, tenant_room, admit, run_timers, refund_start, release_slots, unpark, occupy_slots, has_cap

-- Queues in which this script has made room, for the caller to notify if it cannot use it.
local freed_queues = {}

if has_rules() then
  --include enforcement
end
