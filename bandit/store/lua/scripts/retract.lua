-- Retracts the decisions of requests whose caller timed out and showed a fallback instead.
-- An explore trial is uncounted. A confirm unit stays in its variant, since dropping units after
-- randomisation could bias the test, and is counted for the report.
-- KEYS: RoundKeys, then the items' keys. ARGV: settings, a Call of Retraction items, log rows.
-- An item that lacks its BLOCK_KEYS is REPLAYED: the Reply has its entry, whose locators name them.
local round = require('round')
local call = require('call')
local requests = require('requests')
local trials = require('trials')
local counts = require('explore_counts')

local function remove_trial(trial)
  counts.add_trials(trial.cohort, trial.rival, trial.arm, trial.stratum, -1)
end

-- Returns false if the unit has returned or been rewarded since, so that its trial stands.
local function retract_sticky(item, code)
  local key, field = KEYS[item[Retraction.EXPLORE_KEY]], item[Retraction.UNIT_FIELD]
  local trial = trials.load(key, field)
  if not trial or trials.get_code(trial) ~= code or trial.outcome ~= Outcome.RETRACTABLE then
    return false
  end
  remove_trial(trial)
  local previous_field = trials.get_superseded_field(field, trial.generation - 1)
  local previous = trials.load(key, previous_field)
  redis.call('HDEL', key, field, previous_field)
  if previous then trials.store(key, field, previous) end
  return true
end

-- Returns false if any position has been rewarded since, so that the decision stands.
local function retract_signed(item, entry)
  local positions = {}
  for number, key_index in ipairs(item[Retraction.BLOCK_KEYS]) do
    local locator = entry[(number - 1) * Replay.LENGTH + Replay.LOCATOR]
    if round.settings.unit_mode == UnitMode.ANONYMOUS then
      locator = string.sub(locator, Constant.DIGEST_BYTES + 1)
    end
    local key, field = KEYS[key_index], string.byte(locator, Constant.SLOT_BYTES)
    if redis.call('HEXISTS', key, field) == 1 then return false end
    positions[number] = {key = key, field = field, trial = trials.parse_locator(locator)}
  end
  for _, position in ipairs(positions) do
    remove_trial(position.trial)
    position.trial.outcome = Outcome.RETRACTED
    trials.store(position.key, position.field, position.trial)
    redis.call('PEXPIRE', position.key, round.settings.trial_ttl)
  end
  return true
end

local function count_retracted_unit(item, entry)
  local field, tested = item[Retraction.UNIT_FIELD], round.settings.plan.tested
  local unit = round.load_value(KEYS[item[Retraction.CONFIRM_KEY]], field)
  -- An anonymous unit cannot be looked up. Its arm is a variant, or else the policy's choice.
  local arm = entry[Replay.CODE] - Constant.CONFIRM
  local variant = unit and unit[ConfirmUnit.VARIANT] or tested[arm] and arm or table.maxn(tested)
  if redis.call('HSETNX', KEYS[RoundKeys.DETAILS], 'r' .. field, '') == 1 then
    redis.call('HINCRBY', KEYS[RoundKeys.COUNTERS], Constant.RETRACTED_COUNTER .. variant, 1)
  end
end

local function retract_decision(item, entry)
  local status = entry[Replay.STATUS]
  if status == Status.SPLIT then
    count_retracted_unit(item, entry)
    return false
  end
  if status ~= Status.SAMPLED then return false end
  if round.settings.unit_mode == UnitMode.STICKY then return retract_sticky(item, entry[Replay.CODE]) end
  return retract_signed(item, entry)
end

local replays = {}

local function retract(item)
  if not call.is_writable() then return Status.UNAVAILABLE end
  local request = item[Retraction.REQUEST]
  local entry = requests.load_entry(request)
  local is_signed = entry and entry[Replay.STATUS] == Status.SAMPLED
    and round.settings.unit_mode ~= UnitMode.STICKY
  if is_signed and #item[Retraction.BLOCK_KEYS] * Replay.LENGTH ~= #entry then
    replays[#replays + 1] = entry
    return Status.REPLAYED
  end
  local is_retracted = entry and retract_decision(item, entry)
  -- The request itself may still be on its way, and is then answered without a record.
  requests.store_entry(request, requests.pack_replay(Status.DEGRADED, round.settings.control, 0, ''))
  return is_retracted and Status.RETRACTED or Status.UNCHANGED
end

local rejection = call.check_preconditions()
if rejection then return call.build_reply(rejection) end

local event_count = 0
for index, item in ipairs(call.items) do
  local status = retract(item)
  if status == Status.RETRACTED then event_count = event_count + 1 end
  call.statuses[index], call.codes[index], call.numbers[index] = status, -1, 0
end
counts.save()
return call.commit_reply(event_count, false, replays)
