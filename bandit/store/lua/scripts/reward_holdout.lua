-- Counts each reward of a unit that the holdout measures, once.
-- KEYS: RoundKeys of the holdout, then the items' keys.
-- ARGV: the holdout's settings, a Call of HoldoutReward items, log rows. Returns a Reply.
local round = require('round')
local call = require('call')
local events = require('events')
local holdout_sums = require('holdout_sums')

local settings, now = round.settings, round.now

local function add_reward(item)
  local location, occurred = item[HoldoutReward.LOCATION], item[HoldoutReward.OCCURRED_MS]
  local unit = holdout_sums.load_unit(location)
  if occurred > now + Constant.MAX_CLOCK_SKEW_MS then return Status.FUTURE end
  if not unit or occurred < unit[ConfirmUnit.ENROLLED_MS] - item[HoldoutReward.SKEW_MS] then
    return Status.IGNORED
  end
  local event_key, event_field = KEYS[item[HoldoutReward.EVENT_KEY]], item[HoldoutReward.EVENT_FIELD]
  if events.contains(event_key, event_field) then return Status.DUPLICATE end
  if now > occurred + settings.max_delay or holdout_sums.is_expired(unit) then return Status.EXPIRED end
  if not call.is_writable() then return Status.UNAVAILABLE end

  events.store_shared(event_key, event_field)
  local number = item[HoldoutReward.METRIC_NUMBER]
  local event_count = number == settings.per_decision and 0 or 1
  holdout_sums.add_events(location, unit, number, event_count, item[HoldoutReward.VALUE])
  return Status.RECORDED
end

local rejection = call.check_preconditions()
if rejection then return call.build_reply(rejection) end

local event_count = 0
for index, item in ipairs(call.items) do
  local status = add_reward(item)
  local is_loggable = status == Status.RECORDED or status == Status.EXPIRED or status == Status.IGNORED
  if is_loggable and not item[HoldoutReward.IS_LOGGED] then
    status = status == Status.RECORDED and Status.COUNTED or Status.UNCHANGED
  elseif is_loggable then
    event_count = event_count + 1
  end
  call.statuses[index], call.codes[index], call.numbers[index] = status, -1, -1
end
holdout_sums.save()
return call.commit_reply(event_count)
