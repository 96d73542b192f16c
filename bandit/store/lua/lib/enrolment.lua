-- The progress of enrolment in the confirm phase.
local round = require('round')

local COUNTERS, plan, now = KEYS[RoundKeys.COUNTERS], round.settings.plan, round.now
-- `opened` and `size` describe the current period.
local counters = round.load_value(COUNTERS, 'confirm')
  or {period = 0, opened = 0, size = 0, last = 0, last_clock = 0, units = {}}
local clock = (plan.paused_at or now) - plan.clock_origin -- stops during a pause
local enrolment = {counters = counters, clock = clock}

local function has_units(size_factor)
  for number, required in ipairs(plan.required) do
    if (counters.units[number] or 0) < size_factor * required then return false end
  end
  return true
end

-- A test with clusters is resized once, when it has its planned units and its minimum duration.
local function needs_resize() return counters.has_clusters and plan.may_resize end

function enrolment.is_resize_due() return needs_resize() and clock >= plan.min_duration and has_units(1) end

local function is_full() return not needs_resize() and has_units(plan.size_factor) end

function enrolment.is_closed() return plan.closed or (clock >= plan.min_duration and is_full()) end

-- Returns the time from which enrolment is closed, or false while it needs more units.
function enrolment.get_closing_time()
  if enrolment.is_closed() then return now end
  return is_full() and now + plan.min_duration - clock
end

-- A period needs its share of both the duration and the units, so a test of any size or speed has
-- about the same number of periods.
function enrolment.is_period_complete()
  return counters.size >= plan.period_units and clock >= counters.opened + plan.period_ms
end

function enrolment.get_period_end() return math.max(counters.opened + plan.period_ms, counters.last_clock) end

local is_modified = false

-- Counts a new unit of `variant`, and returns its period.
function enrolment.add_unit(variant, has_cluster)
  if enrolment.is_period_complete() then
    local period_end = enrolment.get_period_end()
    local ended = {[PeriodEnd.CLOCK_MS] = period_end, [PeriodEnd.LAST_ENROLLED_MS] = counters.last}
    redis.call('HSET', COUNTERS, 'period:' .. counters.period, cmsgpack.pack(ended))
    counters.period, counters.opened, counters.size = counters.period + 1, period_end, 0
  end
  local number = plan.tested[variant]
  counters.size, counters.last, counters.last_clock = counters.size + 1, now, clock
  counters.units[number] = (counters.units[number] or 0) + 1
  counters.has_clusters = counters.has_clusters or has_cluster or nil
  is_modified = true
  return counters.period
end

function enrolment.save()
  if is_modified then redis.call('HSET', COUNTERS, 'confirm', cmsgpack.pack(counters)) end
end

return enrolment
