-- Records the arms that a worker drew in explore. A sticky unit keeps the arm that it has.
-- KEYS: RoundKeys, then the items' keys. ARGV: settings, a Call of ExploreChoice items, log rows.
-- Returns a Reply with an ExploreProgress.
local round = require('round')
local call = require('call')
local choices = require('choices')
local trials = require('trials')
local counts = require('explore_counts')

local settings, now, arguments = round.settings, round.now, call.arguments

-- Keeps `previous` for its late rewards, and deletes the unit's trials that can have no more.
-- Returns the generation of the oldest trial that remains.
local function supersede_trial(key, unit_field, previous)
  local generation = previous.oldest
  if not choices.is_retired(previous.arm) then
    trials.store(key, trials.get_superseded_field(unit_field, previous.generation), previous)
  end
  while generation <= previous.generation do
    local field = trials.get_superseded_field(unit_field, generation)
    local trial = trials.load(key, field)
    if trial and now <= trial.started + settings.trial_ttl then break end
    redis.call('HDEL', key, field)
    generation = generation + 1
  end
  return generation
end

local cohort
local function choose_sticky(item)
  local key, field = KEYS[item[ExploreChoice.UNIT_KEY]], item[ExploreChoice.UNIT_FIELD]
  local previous = trials.load(key, field)
  local is_current = previous and not choices.is_retired(previous.arm)
  if is_current and (now < previous.started + settings.sticky_ms or not call.is_writable()) then
    if previous.outcome == Outcome.RETRACTABLE and call.is_writable() then
      previous.outcome = Outcome.NONE -- this request shows the arm, even if the first did not
      trials.store(key, field, previous)
    end
    return Status.STICKY, trials.get_code(previous), previous.propensity
  end
  if not call.is_writable() then return Status.DEGRADED, settings.control end

  cohort = cohort or counts.open_cohort()
  local arm, rival = item[ExploreChoice.ARM], item[ExploreChoice.RIVAL]
  local propensity, stratum = item[ExploreChoice.PROPENSITY], item[ExploreChoice.STRATUM]
  local outcome = item[ExploreChoice.REQUEST] and Outcome.RETRACTABLE or Outcome.NONE
  counts.add_trials(cohort, rival, arm, stratum, 1)
  redis.call('HSET', key, field,
    trials.pack_new(arm, rival, propensity, now, cohort, outcome, stratum))
  if not previous then return Status.SAMPLED, arm, propensity end

  local trial = trials.load(key, field)
  trial.generation, trial.oldest = previous.generation + 1, supersede_trial(key, field, previous)
  trials.store(key, field, trial)
  return Status.SAMPLED, trials.get_code(trial), propensity
end

-- The decision id carries the trial, so only the counts are stored.
local function choose_signed(item)
  if not call.is_writable() then return Status.DEGRADED, settings.control end
  local arm = item[ExploreChoice.ARM]
  counts.add_trials(
    arguments[Call.COHORT], item[ExploreChoice.RIVAL], arm, item[ExploreChoice.STRATUM], 1)
  return Status.SAMPLED, arm, item[ExploreChoice.PROPENSITY]
end

local function check_table()
  local limits = arguments[Call.TABLE_LIMITS]
  if limits and (counts.counters.trials > limits[TableLimits.TRIAL_COUNT]
      or counts.counters.rewards > limits[TableLimits.REWARD_COUNT]) then
    return Result.STALE_TABLE
  end
end

-- Signed ids name their cohort. A worker that named an old one signs again, once.
local function check_cohort()
  if settings.unit_mode == UnitMode.STICKY or #call.items == 0 or not call.is_writable() then
    return nil
  end
  if counts.open_cohort() ~= arguments[Call.COHORT] and not arguments[Call.IS_RETRY] then
    return Result.STALE_COHORT
  end
end

local rejection = call.check_preconditions() or check_table() or check_cohort()
if rejection then
  counts.save() -- check_cohort may have opened one
  return call.build_reply(rejection, counts.get_progress())
end
local event_count, replays =
  choices.process_items(settings.unit_mode == UnitMode.STICKY and choose_sticky or choose_signed)
counts.save()
return call.commit_reply(event_count, counts.get_progress(), replays)
