-- Explore's statistics by cohort, rival, arm and stratum. explore_statistics.py lists the fields.
local round = require('round')

local COUNTERS, COUNTS = KEYS[RoundKeys.COUNTERS], KEYS[RoundKeys.COUNTS]
local settings, now = round.settings, round.now
local SCORE_STEP = 16

-- `total` is the sum of trials and successes, by which a reader checks its copy. `sequence`
-- numbers the changes. Format 1 had `total` alone.
local counters = round.load_value(COUNTERS, 'explore')
  or {cohort = 1, size = 0, since_change = 0, arm_changes = 0, trials = 0, total = 0}
counters.sequence = counters.sequence or counters.total
counters.rewards = counters.rewards or counters.total - counters.trials
local counts = {counters = counters}

local function is_cohort_complete()
  if counters.size == 0 then return false end
  if settings.cohort_ms and now - counters.opened >= settings.cohort_ms then return true end
  local is_small = counters.size < CohortRule.MIN_SHARE * counters.trials
  if counters.cohort > CohortRule.SOFT_MAX_COHORTS and is_small then return false end
  return counters.arm_changes ~= settings.arm_changes
    or counters.size >= math.max(CohortRule.MIN_TRIALS, CohortRule.GROWTH * counters.since_change)
end

-- Redis scans a compact hash for every increment, and the units' hashes need a high limit on its
-- size. One value over hash-max-listpack-value makes this one a hash table.
local function convert_to_hash_table()
  redis.call('HSET', COUNTS, '', string.rep(' ', 1024))
  redis.call('HDEL', COUNTS, '')
end

local is_modified = false

-- Returns the cohort for trials that start now, which is a new one if the last is complete.
function counts.open_cohort()
  if is_cohort_complete() then
    redis.call('HSET', COUNTERS, 'cohort:' .. counters.cohort, counters.last)
    counters.cohort, counters.size = counters.cohort + 1, 0
    convert_to_hash_table()
  end
  if counters.size == 0 then
    if counters.arm_changes ~= settings.arm_changes then counters.since_change = 0 end
    counters.opened, counters.arm_changes = now, settings.arm_changes
  end
  counters.last, is_modified = now, true
  return counters.cohort
end

local folded_cohort = counters.folded_cohort or -1

local function get_cell(cohort, rival, arm)
  if cohort <= folded_cohort then cohort = -(folded_cohort + 1) end
  return (cohort * Constant.CELL_BASE + rival) * Constant.CELL_BASE + arm
end

-- Returns the cell that counts every trial once and, with a rival, the pair's cell. A pair is a
-- fair comparison at any time, so it needs a cohort only for decay.
function counts.get_cells(cohort, rival, arm)
  if rival == Constant.NO_RIVAL then return get_cell(cohort, rival, arm) end
  return get_cell(cohort, Constant.ANY_RIVAL, arm),
    get_cell(settings.cohort_ms and cohort or 0, rival, arm)
end

local increments, sums = {}, {}

local function add_count(cohort, rival, arm, stratum, column, amount)
  local by_number = increments[stratum]
  if not by_number then
    by_number = {}
    increments[stratum] = by_number
  end
  local cell, pair_cell = counts.get_cells(cohort, rival, arm)
  while cell do
    local number = 2 * cell + column
    by_number[number] = (by_number[number] or 0) + amount
    cell, pair_cell = pair_cell, nil
  end
  counters.total = counters.total + amount
end

-- Adds `amount` trials: 1, or -1 for a retraction.
function counts.add_trials(cohort, rival, arm, stratum, amount)
  add_count(cohort, rival, arm, stratum, 0, amount)
  counters.trials = counters.trials + amount
  if amount > 0 then counters.size, counters.since_change = counters.size + 1, counters.since_change + 1 end
end

function counts.add_success(trial)
  add_count(trial.cohort, trial.rival, trial.arm, trial.stratum, 1, 1)
  counters.rewards = counters.rewards + 1
end

-- Returns the list of sums in `field`, for the caller to modify.
function counts.edit_sums(field)
  sums[field] = sums[field] or round.load_value(COUNTS, field) or {}
  return sums[field]
end

-- Writes the changes, and lists their fields in the sorted set that readers poll. A field's score
-- is its sequence rounded up, because ZADD is several times faster when the score is unchanged.
function counts.save()
  local score = round.format_integer(counters.sequence - counters.sequence % SCORE_STEP + SCORE_STEP)
  local changes, size = {}, 0
  for stratum, by_number in pairs(increments) do
    for number, amount in pairs(by_number) do
      local field = round.format_integer(number) .. stratum
      redis.call('HINCRBY', COUNTS, field, amount == 1 and '1' or round.format_integer(amount))
      changes[size + 1], changes[size + 2], size = score, field, size + 2
    end
  end
  for field, stored in pairs(sums) do
    redis.call('HSET', COUNTS, field, cmsgpack.pack(stored))
    changes[size + 1], changes[size + 2], size = score, field, size + 2
  end
  if size > 0 then
    counters.sequence = counters.sequence + 1
    local CHANGED = KEYS[RoundKeys.CHANGED]
    if redis.call('ZADD', CHANGED, unpack(changes)) > 0 then
      redis.call('ZREMRANGEBYRANK', CHANGED, 0, -Constant.MAX_CHANGES - 1)
    end
  end
  if size > 0 or is_modified then redis.call('HSET', COUNTERS, 'explore', cmsgpack.pack(counters)) end
end

function counts.get_progress()
  return {
    [ExploreProgress.COHORT] = counters.cohort,
    [ExploreProgress.TRIAL_COUNT] = counters.trials,
    [ExploreProgress.REWARD_COUNT] = counters.rewards,
  }
end

return counts
