-- The holdout's running sums. A measured unit has a ConfirmUnit for all time, whose period is the
-- week of its enrolment, and an expiring one for each week in which it has events.
local round = require('round')
local confirm_sums = require('confirm_sums')

local settings = round.settings
local all_series = settings.sums[SumsLayout.SERIES]
local lifetime_sums = confirm_sums.open(KEYS[RoundKeys.CELLS], nil, settings.sums)
local weekly_sums = confirm_sums.open(KEYS[RoundKeys.DETAILS], nil, settings.sums)
local holdout_sums = {}

local function create_unit(sums, group, week)
  local unit = {
    [ConfirmUnit.VARIANT] = group,
    [ConfirmUnit.ENROLLED_MS] = round.now,
    [ConfirmUnit.PERIOD] = week,
    [ConfirmUnit.PARTS] = {0},
    [ConfirmUnit.VALUES] = sums.create_values(),
    [ConfirmUnit.CLUSTER_ID] = '',
    [ConfirmUnit.UNIT_ID] = '',
  }
  sums.add_unit(unit, {})
  return unit
end

-- Returns the lifetime unit at `location`, a HoldoutLocation, or false.
function holdout_sums.load_unit(location)
  return round.load_value(KEYS[location[HoldoutLocation.UNIT_KEY]], location[HoldoutLocation.FIELD])
end

-- Returns whether `unit` is anonymous, and too old for another reward.
function holdout_sums.is_expired(unit)
  return settings.unit_ttl and round.now > unit[ConfirmUnit.ENROLLED_MS] + settings.unit_ttl
end

-- A hash that keeps receiving units never expires, so each new unit checks two of the others.
local function delete_expired_units(key)
  local sample = redis.call('HRANDFIELD', key, 2, 'WITHVALUES')
  for index = 1, #sample, 2 do
    if holdout_sums.is_expired(cmsgpack.unpack(sample[index + 1])) then
      redis.call('HDEL', key, sample[index])
    end
  end
end

function holdout_sums.enrol_unit(location, group)
  if settings.unit_ttl then delete_expired_units(KEYS[location[HoldoutLocation.UNIT_KEY]]) end
  return create_unit(lifetime_sums, group, location[HoldoutLocation.WEEK])
end

-- Adds `event_count` events that sum to `total` to the series `number` of `unit`. A unit's total
-- in one week counts up to the series' entry in `weekly_caps`.
function holdout_sums.add_events(location, unit, number, event_count, total)
  local week_key, field = KEYS[location[HoldoutLocation.WEEK_KEY]], location[HoldoutLocation.FIELD]
  local week_unit, uncapped = cmsgpack.unpack(redis.call('HGET', week_key, field) or '')
  week_unit = week_unit
    or create_unit(weekly_sums, unit[ConfirmUnit.VARIANT], location[HoldoutLocation.WEEK])
  uncapped = uncapped or {}
  local cap = settings.weekly_caps[number]
  if cap then
    local old = uncapped[number] or 0
    uncapped[number] = old + total
    total = math.min(old + total, cap) - math.min(old, cap)
  end
  weekly_sums.add_events(week_unit, all_series[number], 0, event_count, total)
  lifetime_sums.add_events(unit, all_series[number], 0, event_count, total)
  redis.call('HSET', week_key, field, cmsgpack.pack(week_unit, uncapped))
  redis.call('PEXPIRE', week_key, settings.week_ttl)
  redis.call('HSET', KEYS[location[HoldoutLocation.UNIT_KEY]], field, cmsgpack.pack(unit))
end

function holdout_sums.save()
  lifetime_sums.save()
  weekly_sums.save()
end

return holdout_sums
