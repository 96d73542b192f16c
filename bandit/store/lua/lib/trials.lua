-- A trial: one arm given to a unit in explore, or one decision that is rewarded by itself.
-- It is stored as TRIAL_FORMAT, then any of these that are set, as MessagePack values:
--   stratum     its position, eligible set and segment values, as a suffix of count fields
--   generation  how many trials the unit had before it
--   oldest      the generation of the unit's oldest trial that is still stored
--   totals      {[metric number] = {event count, total}}
local trials = {}

-- Returns a new trial in its stored form. `outcome` is Outcome.NONE or Outcome.RETRACTABLE.
function trials.pack_new(arm, rival, propensity, started, cohort, outcome, stratum)
  local packed = struct.pack(Constant.TRIAL_FORMAT, arm, rival, propensity, started, cohort, outcome)
  return stratum == '' and packed or packed .. cmsgpack.pack(stratum)
end

function trials.load(key, field)
  local packed = redis.call('HGET', key, field)
  if not packed then return nil end
  local arm, rival, propensity, started, cohort, outcome, tail =
    struct.unpack(Constant.TRIAL_FORMAT, packed)
  local stratum, generation, oldest, totals
  if tail <= #packed then
    stratum, generation, oldest, totals = cmsgpack.unpack(string.sub(packed, tail))
  end
  return {
    arm = arm, rival = rival, propensity = propensity, started = started, cohort = cohort,
    outcome = outcome, stratum = stratum or '', generation = generation or 0, oldest = oldest or 0,
    totals = totals,
  }
end

function trials.store(key, field, trial)
  local packed = struct.pack(Constant.TRIAL_FORMAT,
    trial.arm, trial.rival, trial.propensity, trial.started, trial.cohort, trial.outcome)
  if trial.stratum ~= '' or trial.generation > 0 or trial.totals then
    packed = packed .. cmsgpack.pack(trial.stratum, trial.generation, trial.oldest, trial.totals)
  end
  redis.call('HSET', key, field, packed)
end

-- Returns the trial that a decision id's `locator` describes. Format 1 ids have only a slot.
function trials.parse_locator(locator)
  if #locator <= Constant.SLOT_BYTES then return nil end
  local arm, rival, started, cohort, tail =
    struct.unpack(Constant.SIGNED_TRIAL_FORMAT, string.sub(locator, Constant.SLOT_BYTES + 1))
  return {
    arm = arm, rival = rival, propensity = 0, started = started, cohort = cohort,
    outcome = Outcome.NONE, stratum = string.sub(locator, Constant.SLOT_BYTES + tail),
    generation = 0, oldest = 0,
  }
end

-- Returns the field of a unit's superseded trial. Its current trial is at `unit_field` itself.
function trials.get_superseded_field(unit_field, generation) return unit_field .. generation end

-- Returns the code in the decision id of a unit's trial.
function trials.get_code(trial) return trial.arm + Constant.GENERATION * trial.generation end

return trials
