-- A confirm unit does not age during a pause. `plan.pauses` lists each pause's start and end; an
-- unfinished pause has no end.
local round = require('round')

local plan, now = round.settings.plan, round.now
local times = plan.pauses or {}
local pauses = {}

-- Returns `time` plus the paused time since, so that differences of results exclude pauses.
-- Also returns whether `time` is within a pause.
function pauses.shift_time(time)
  local shifted, is_paused = time, false
  for index = 1, #times, 2 do
    local start, finish = times[index], times[index + 1]
    shifted = shifted + math.max((finish or now) - math.max(start, time), 0)
    is_paused = is_paused or (time > start and time < (finish or math.huge))
  end
  return shifted, is_paused
end

return pauses
