-- Reads the progress of enrolment in the confirm phase.
-- KEYS: RoundKeys. ARGV: settings. Returns an Enrolment.
local round = require('round')
local enrolment = require('enrolment')
local pauses = require('pauses')

local plan, counters = round.settings.plan, enrolment.counters
local ends, ages = {}, {}

local function get_age(time) return round.now - pauses.shift_time(time) end

local function add_period(period_end, last_enrolled)
  ends[#ends + 1], ages[#ages + 1] = period_end, get_age(last_enrolled)
end

for period = 0, counters.period - 1 do
  local ended = round.load_value(KEYS[RoundKeys.COUNTERS], 'period:' .. period)
  add_period(ended[PeriodEnd.CLOCK_MS], ended[PeriodEnd.LAST_ENROLLED_MS])
end
if counters.size > 0 and enrolment.is_closed() then
  add_period(math.max(counters.last_clock, plan.closed and 0 or plan.min_duration), counters.last)
elseif enrolment.is_period_complete() then
  add_period(enrolment.get_period_end(), counters.last)
end
return cmsgpack.pack({
  [Enrolment.CLOCK_MS] = enrolment.clock,
  [Enrolment.IS_CLOSED] = enrolment.is_closed(),
  [Enrolment.IS_RESIZE_DUE] = enrolment.is_resize_due() or false,
  [Enrolment.LAST_AGE_MS] = get_age(counters.last),
  [Enrolment.PERIOD_ENDS_MS] = ends,
  [Enrolment.PERIOD_AGES_MS] = ages,
})
