-- Follows the primary metric of each confirm unit through three steps after its first window.
-- A unit stores them as one string in FollowUp.STRUCT_FORMAT, which is absent until it is needed.
local round = require('round')

local plan = round.settings.plan
local settings = plan.follow_up
local follow_up = {}
local old_vector, new_vector, NO_STEPS = {}, {}, {0, 0, 0, 0, 0, 0}

-- Returns the step, from 1, of an event of `series` at `age`, and the age at which that step ends.
-- Returns nil if the event is in no step.
function follow_up.find_step(series, age)
  if not settings or series[Series.NUMBER] ~= settings[FollowUp.PRIMARY_NUMBER] then return nil end
  local ends = settings[FollowUp.ENDS_MS]
  if age <= ends[1] then return nil end
  for step = 1, #ends - 1 do
    if age <= ends[step + 1] then return step, ends[step + 1] end
  end
end

local function unpack_steps(values)
  local packed = values[settings[FollowUp.UNIT_OFFSET] + 1]
  if packed and settings[FollowUp.IS_TRUNCATED] then packed = string.gsub(packed, '.....', '%0\0') end
  return packed and {struct.unpack(settings[FollowUp.STRUCT_FORMAT], packed)} or NO_STEPS
end

-- A binary metric has a bit for each of the equal windows of a step.
local function get_window_bit(step, age)
  local ends, window_count = settings[FollowUp.ENDS_MS], settings[FollowUp.WINDOW_COUNTS][step]
  local window = math.floor((age - ends[step]) / (ends[step + 1] - ends[step]) * window_count)
  return 2 ^ math.min(window, window_count - 1)
end

local function count_bits(bitmap)
  local count = 0
  while bitmap > 0 do count, bitmap = count + bitmap % 2, math.floor(bitmap / 2) end
  return count
end

-- Returns the Outcome that `unit` has in the window of `step` that holds `age`.
function follow_up.get_outcome(unit, step, age)
  local bitmap = unpack_steps(unit[ConfirmUnit.VALUES])[step]
  return math.floor(bitmap / get_window_bit(step, age)) % 2 == 1 and Outcome.SUCCESS or Outcome.NONE
end

-- Fills `vector` from a unit's `values`, in the order of layout.py.
local function read_vector(vector, values, primary)
  local steps, cap = unpack_steps(values), primary[Series.CAP]
  local first = primary[Series.UNIT_OFFSET] + primary[Series.FIRST_STEP] + 1
  local stride = settings[FollowUp.MAX_EVENTS] and 2 or 1
  vector[1] = values[first]
  vector[stride] = cap and math.min(values[first + 1], cap) or values[first + 1]
  for step, window_count in ipairs(settings[FollowUp.WINDOW_COUNTS]) do
    local index = stride * step
    local total = steps[index]
    if total ~= 0 and settings[FollowUp.IS_BITMAP] then total = count_bits(total) end
    vector[index + 1] = steps[index + 1 - stride]
    vector[index + stride] = cap and math.min(total, cap * window_count) or total
  end
  if stride == 1 then vector[5] = vector[1] * vector[2] end
end

local function add_step_events(values, step, age, event_count, total)
  local steps, max_events = {unpack(unpack_steps(values))}, settings[FollowUp.MAX_EVENTS]
  if not max_events then
    steps[step] = steps[step] + total * (settings[FollowUp.IS_BITMAP] and get_window_bit(step, age) or 1)
  elseif steps[2 * step - 1] < max_events then
    steps[2 * step - 1], steps[2 * step] = steps[2 * step - 1] + event_count, steps[2 * step] + total
  end
  local is_truncated = settings[FollowUp.IS_TRUNCATED]
  if is_truncated then -- round to the 16 significant bits that are stored
    local mantissa, exponent = math.frexp(steps[2 * step])
    steps[2 * step] = math.ldexp(math.floor(mantissa * 2 ^ 16 + 0.5), exponent - 16)
  end
  local packed = struct.pack(settings[FollowUp.STRUCT_FORMAT], unpack(steps))
  values[settings[FollowUp.UNIT_OFFSET] + 1] = is_truncated and string.gsub(packed, '(.....).', '%1') or packed
end

-- Like `sums.add_events`, for an `age` in the first window or in a step.
function follow_up.add_events(sums, unit, series, age, event_count, total)
  if not settings or series[Series.NUMBER] ~= settings[FollowUp.PRIMARY_NUMBER] then
    return sums.add_events(unit, series, age, event_count, total)
  end
  local values, step = unit[ConfirmUnit.VALUES], follow_up.find_step(series, age)
  read_vector(old_vector, values, series)
  if step then
    add_step_events(values, step, age, event_count, total)
  else
    sums.add_events(unit, series, age, event_count, total)
  end
  read_vector(new_vector, values, series)
  local own_series = plan.layout[SumsLayout.SERIES][settings[FollowUp.SERIES_NUMBER]]
  sums.replace_vector(unit, own_series, old_vector, new_vector)
end

return follow_up
