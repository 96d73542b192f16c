-- Counts a Reward in the confirm phase.
local round = require('round')
local call = require('call')
local rewards = require('rewards')
local pauses = require('pauses')
local confirm_sums = require('confirm_sums')
local follow_up = require('follow_up')

local plan, now = round.settings.plan, round.now
local sums = confirm_sums.open(KEYS[RoundKeys.CELLS], KEYS[RoundKeys.DETAILS], plan.layout)
local confirm_rewards, on_time_counts = {}, {}

-- Each of these returns the Status that rejects `item` or nil, then its age in the unit's window,
-- the start of its trial, and the number of events that it adds. `window_start` is shifted by
-- `pauses.shift_time`.

-- A decision's own window does not stop in a pause, because its record expires in real time.
local function accept_decision_reward(item, unit, series, window_start)
  local trial = rewards.load_decision(item)
  if not trial then return Status.EXPIRED end
  local started = math.max(trial.started, unit[ConfirmUnit.ENROLLED_MS])
  local age = pauses.shift_time(started) - window_start
  if age < 0 or (age > series[Series.SPAN_MS] and not follow_up.find_step(series, age)) then
    return Status.EXPIRED
  end
  local rejection = rewards.accept_event(item, trial.outcome, started, rewards.get_time(item, started))
  if rejection then return rejection, age end
  trial.outcome = rewards.get_outcome(item)
  rewards.store_decision(item, trial)
  return nil, age, started, 0
end

local function accept_unit_reward(item, unit, series, window_start)
  local enrolled, outcome = unit[ConfirmUnit.ENROLLED_MS], Outcome.NONE
  local occurred, is_paused = pauses.shift_time(rewards.get_time(item, enrolled))
  if is_paused then return Status.IGNORED end
  local age = occurred - window_start
  local step, step_end = follow_up.find_step(series, age)
  if rewards.get_metric(item).binary then
    local values, first = unit[ConfirmUnit.VALUES], series[Series.UNIT_OFFSET] + series[Series.FIRST_STEP]
    -- A first window has at most one event, of 0 or 1, so the count plus the total is its Outcome.
    outcome = step and follow_up.get_outcome(unit, step, age) or values[first + 1] + values[first + 2]
  end
  local rejection = rewards.accept_event(item, outcome, window_start, occurred, step_end)
  return rejection, age, enrolled, outcome == Outcome.NONE and 1 or 0
end

-- Counts `item` once, however often it is sent.
local function count_late_reward(item, metric)
  if not call.is_writable() then return end
  local event = metric.binary and item[Reward.VALUE] or item[Reward.EVENT_FIELD]
  local locator = metric.per_decision and item[Reward.LOCATOR] or ''
  local field = 'l' .. metric.number .. ':' .. item[Reward.UNIT_FIELD] .. event .. locator
  if redis.call('HSETNX', KEYS[RoundKeys.DETAILS], field, '') == 1 then
    redis.call('HINCRBY', KEYS[RoundKeys.COUNTERS], Constant.LATE_COUNTER .. metric.number, 1)
  end
end

-- Returns the ConfirmUnit that `item` belongs to, or nil if it belongs to explore.
function confirm_rewards.find_unit(item)
  local key = item[Reward.CONFIRM_KEY]
  local unit = key and round.load_value(KEYS[key], item[Reward.UNIT_FIELD])
  local enrolled = unit and unit[ConfirmUnit.ENROLLED_MS]
  return unit and (item[Reward.CODE] or rewards.get_time(item, enrolled) >= enrolled) and unit or nil
end

-- Returns a Status, the trial's code and its age.
function confirm_rewards.add_reward(item, unit)
  local metric, code = rewards.get_metric(item), item[Reward.CODE]
  local unit_code = Constant.CONFIRM + (unit[ConfirmUnit.ARM] or unit[ConfirmUnit.VARIANT])
  -- Each request to a per-request slate or policy may show another arm.
  local has_one_arm = unit[ConfirmUnit.ARM] or not plan.maps_variants
  if code and has_one_arm and code ~= unit_code then return Status.UNKNOWN end
  code = code or has_one_arm and unit_code
  if plan.stopped then return Status.IGNORED, code end

  local number = metric.number
  local series = plan.layout[SumsLayout.SERIES][number]
  local accept_reward = metric.per_decision and accept_decision_reward or accept_unit_reward
  local window_start = pauses.shift_time(unit[ConfirmUnit.ENROLLED_MS]) + plan.burn_in
  local rejection, age, started, event_count = accept_reward(item, unit, series, window_start)
  local is_in_first_window = age and age <= series[Series.SPAN_MS]
  if rejection == Status.LATE and is_in_first_window then count_late_reward(item, metric) end
  if rejection then return rejection, code end

  if is_in_first_window then on_time_counts[number] = (on_time_counts[number] or 0) + 1 end
  follow_up.add_events(sums, unit, series, age, event_count, item[Reward.VALUE])
  redis.call('HSET', KEYS[item[Reward.CONFIRM_KEY]], item[Reward.UNIT_FIELD], cmsgpack.pack(unit))
  return Status.RECORDED, code, now - started
end

function confirm_rewards.save()
  sums.save()
  for number, count in pairs(on_time_counts) do
    redis.call('HINCRBY', KEYS[RoundKeys.COUNTERS], Constant.ON_TIME_COUNTER .. number, count)
  end
end

return confirm_rewards
