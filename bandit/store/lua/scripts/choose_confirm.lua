-- Enrols units in the test, each in the variant that it hashed to. An enrolled unit keeps its own.
-- KEYS: RoundKeys, then the items' keys. ARGV: settings, a Call of ConfirmChoice items, log rows.
-- Returns a Reply whose progress is the time at which enrolment closes, or false.
local round = require('round')
local call = require('call')
local choices = require('choices')
local enrolment = require('enrolment')
local pauses = require('pauses')
local confirm_sums = require('confirm_sums')

local plan, now = round.settings.plan, round.now
local sums = confirm_sums.open(KEYS[RoundKeys.CELLS], KEYS[RoundKeys.DETAILS], plan.layout)
local all_series = plan.layout[SumsLayout.SERIES]
local per_decision_series = all_series[plan.per_decision]
local follow_up = per_decision_series and require('follow_up')

-- Returns the arm that `variant` shows for `item`. A variant is an arm, a slate or a policy.
local function get_arm(item, variant)
  local arms = item[ConfirmChoice.ARMS]
  return arms and arms[plan.tested[variant]] or variant
end

-- Returns the share of units that would be shown `arm` for `item`, or 0 for the plan's weight.
local function get_propensity(item, arm)
  if not item[ConfirmChoice.ARMS] then return 0 end
  local propensity = 0
  for number, variant_arm in ipairs(item[ConfirmChoice.ARMS]) do
    if variant_arm == arm then propensity = propensity + plan.weights[number] end
  end
  return math.floor(propensity * Constant.PROPENSITY_SCALE + 0.5)
end

local function enrol_unit(item)
  local variant, parts = item[ConfirmChoice.VARIANT], item[ConfirmChoice.PARTS]
  local explore_key = item[ConfirmChoice.EXPLORE_KEY]
  if explore_key then
    local seen_count = redis.call('HEXISTS', KEYS[explore_key], item[ConfirmChoice.UNIT_FIELD])
    parts[#parts + 1] = plan.unseen_part + seen_count
  end
  local unit = {
    [ConfirmUnit.VARIANT] = variant,
    [ConfirmUnit.ENROLLED_MS] = now,
    [ConfirmUnit.PERIOD] = enrolment.add_unit(variant, item[ConfirmChoice.CLUSTER_ID] ~= ''),
    [ConfirmUnit.PARTS] = parts,
    [ConfirmUnit.VALUES] = sums.create_values(),
    [ConfirmUnit.CLUSTER_ID] = item[ConfirmChoice.CLUSTER_ID],
    [ConfirmUnit.UNIT_ID] = item[ConfirmChoice.UNIT_ID],
  }
  if item[ConfirmChoice.ARMS] and not per_decision_series then
    unit[ConfirmUnit.ARM] = get_arm(item, variant)
    unit[ConfirmUnit.PROPENSITY] = get_propensity(item, unit[ConfirmUnit.ARM])
  end
  sums.add_unit(unit, item[ConfirmChoice.COVARIATES])
  return unit
end

local function choose(item)
  local key, field = KEYS[item[ConfirmChoice.UNIT_KEY]], item[ConfirmChoice.UNIT_FIELD]
  local is_comparable = item[ConfirmChoice.IS_COMPARABLE]
  local unit = round.load_value(key, field)
  local is_new = not unit
  if is_new then
    if enrolment.is_closed() then return Status.CLOSED, round.settings.control end
    if not is_comparable then return Status.INELIGIBLE, round.settings.control end
    if not call.is_writable() then return Status.DEGRADED, item[ConfirmChoice.VARIANT] end
    unit = enrol_unit(item)
  end

  local variant, enrolled = unit[ConfirmUnit.VARIANT], unit[ConfirmUnit.ENROLLED_MS]
  local arm, eligible = unit[ConfirmUnit.ARM] or get_arm(item, variant), item[ConfirmChoice.ELIGIBLE]
  local is_served = not eligible or string.byte(eligible, arm + 1) == 1
  -- The time in the decision id, so that the decision and its reward have the same age.
  local started = math.max(call.arguments[Call.STARTED_MS], enrolled)
  local age = pauses.shift_time(started) - pauses.shift_time(enrolled) - plan.burn_in
  local is_counted = age <= plan.decision_span and call.is_writable()
  if is_counted then
    if age <= plan.span then
      for _, number in ipairs(plan.coverage) do
        sums.add_events(unit, all_series[number], 0, 1, is_served and 1 or 0)
      end
    end
    if per_decision_series and is_comparable and age >= 0 then
      follow_up.add_events(sums, unit, per_decision_series, age, 1, 0)
    end
    redis.call('HSET', key, field, cmsgpack.pack(unit))
  end

  if per_decision_series then
    -- A request that rules out any variant is dropped for all, or they would see different pages.
    if not is_comparable then return Status.INELIGIBLE, variant end
    if age > plan.decision_span then return Status.CLOSED, variant end
    if not is_counted then return Status.DEGRADED, variant end
  elseif not is_served then
    return Status.INELIGIBLE, round.settings.control
  end
  local status = (is_new or per_decision_series) and Status.SPLIT or Status.STICKY
  return status, Constant.CONFIRM + arm, unit[ConfirmUnit.PROPENSITY] or get_propensity(item, arm)
end

local rejection = call.check_preconditions()
if rejection then return call.build_reply(rejection) end
local event_count, replays = choices.process_items(choose)
sums.save()
enrolment.save()
return call.commit_reply(event_count, enrolment.get_closing_time(), replays)
