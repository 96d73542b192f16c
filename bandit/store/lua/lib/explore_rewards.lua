-- Counts a Reward in explore. Each handler returns a Status, the trial's code and its age.
local round = require('round')
local trials = require('trials')
local rewards = require('rewards')
local counts = require('explore_counts')

local settings, now = round.settings, round.now
local NO_TOTALS = {0, 0}

-- Adds `item` to `trial` and to the statistics. Returns a Status if it is rejected.
local function add_reward(item, trial, occurred)
  local metric, value = rewards.get_metric(item), item[Reward.VALUE]
  local old = trial.totals and trial.totals[metric.number] or NO_TOTALS
  local outcome = old[1] + old[2] -- a binary metric has at most one event, of 0 or 1
  if metric.optimized then outcome = trial.outcome % Outcome.RETRACTABLE end
  -- Format 1 kept no totals in a trial, and stored a binary reward as an event instead.
  if trial.generation == 0 and not item[Reward.HAS_EVENT_ID] and rewards.has_event(item) then
    return Status.DUPLICATE
  end
  local rejection = rewards.accept_event(item, outcome, trial.started, occurred)
  if rejection then return rejection end

  trial.outcome = trial.outcome % Outcome.RETRACTABLE
  if metric.optimized and trial.outcome ~= Outcome.SUCCESS then
    trial.outcome = value > 0 and Outcome.SUCCESS or Outcome.FAILURE
    if value > 0 then counts.add_success(trial) end
  end
  if not (metric.optimized and metric.binary) then
    require('explore_sums').add_event(trial, metric, old[1], old[2], value)
  end
end

-- Returns the unit's trial that `item` belongs to, and its field: the one that the decision id
-- names, or else the one that was current when the reward occurred.
local function find_unit_trial(item, key, current)
  local unit_field, code = item[Reward.UNIT_FIELD], item[Reward.CODE]
  local trial, field = current, unit_field
  if code then
    local generation = math.floor(code / Constant.GENERATION)
    if generation ~= current.generation then field = trials.get_superseded_field(field, generation) end
    return field == unit_field and current or trials.load(key, field), field
  end
  local occurred = item[Reward.OCCURRED_MS] or now
  for generation = current.generation - 1, current.oldest, -1 do
    if occurred >= trial.started then break end
    local earlier_field = trials.get_superseded_field(unit_field, generation)
    local earlier = trials.load(key, earlier_field)
    if earlier then
      local has_ended = occurred >= earlier.started + settings.sticky_ms
      if has_ended and rewards.get_time(item, trial.started) == trial.started then break end
      trial, field = earlier, earlier_field
    end
  end
  return trial, field
end

local handlers = {}

handlers[TrialKind.UNIT] = function(item)
  local key, code = KEYS[item[Reward.EXPLORE_KEY]], item[Reward.CODE]
  local current = trials.load(key, item[Reward.UNIT_FIELD])
  if not current then
    return not code and Status.IGNORED or settings.explore_swept and Status.EXPIRED or Status.UNKNOWN
  end
  local trial, field = find_unit_trial(item, key, current)
  if not trial then
    return code < Constant.GENERATION * current.generation and Status.EXPIRED or Status.UNKNOWN
  end
  -- Format 1 replaced the trial of a retired arm without a new generation.
  if code and code ~= trials.get_code(trial) then
    return settings.arm_changes > 0 and Status.EXPIRED or Status.UNKNOWN
  end
  local occurred = rewards.get_time(item, trial.started)
  if occurred < trial.started and not code then
    return current.generation > 0 and current.oldest > 0 and Status.EXPIRED or Status.IGNORED
  end
  local rejection = add_reward(item, trial, occurred)
  if not rejection then trials.store(key, field, trial) end
  return rejection or Status.RECORDED, trials.get_code(trial), now - trial.started
end

handlers[TrialKind.DECISION] = function(item)
  local trial = rewards.load_decision(item)
  if not trial then return Status.EXPIRED end
  if item[Reward.CODE] ~= trial.arm then return Status.UNKNOWN end
  if trial.outcome == Outcome.RETRACTED then return Status.IGNORED, trial.arm end
  local rejection = add_reward(item, trial, rewards.get_time(item, trial.started))
  if not rejection then rewards.store_decision(item, trial) end
  return rejection or Status.RECORDED, trial.arm, now - trial.started
end

-- Per-request explore stores no units, so a reward for a unit is only logged, once.
handlers[TrialKind.UNTRACKED] = function(item)
  local code, occurred = item[Reward.CODE], rewards.get_time(item, settings.started)
  local has_ended = occurred >= (settings.explore_ended or math.huge)
  if not code and (has_ended or occurred < settings.started) then return Status.IGNORED end
  if rewards.has_event(item) then return Status.DUPLICATE end
  local rejection = rewards.accept_event(item, Outcome.NONE, occurred, occurred)
  if not rejection and not item[Reward.HAS_EVENT_ID] then rewards.store_event(item) end
  return rejection or Status.RECORDED, code
end

handlers[TrialKind.NONE] = function() return Status.IGNORED end
handlers[TrialKind.HOLDOUT] = function() return Status.UNCHANGED end
handlers[TrialKind.PAST_ROUND] = function() return Status.EXPIRED end

return handlers
