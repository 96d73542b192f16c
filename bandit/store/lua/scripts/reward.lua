-- Counts each reward once, in the phase of its trial, if it falls within its window.
-- KEYS: RoundKeys, then the items' keys. ARGV: settings, a Call of Reward items, log rows.
-- Returns a Reply whose numbers are the delays from trial to reward, or -1.
local round = require('round')
local call = require('call')
local rewards = require('rewards')

local confirm_rewards = round.settings.plan and require('confirm_rewards')
local explore_handlers

local function add_reward(item)
  if (item[Reward.OCCURRED_MS] or 0) > round.now + Constant.MAX_CLOCK_SKEW_MS then
    return Status.FUTURE
  end
  local unit = confirm_rewards and confirm_rewards.find_unit(item)
  if unit then return confirm_rewards.add_reward(item, unit) end
  if item[Reward.CODE] and item[Reward.CONFIRM_KEY] then
    return round.settings.confirm_swept and Status.EXPIRED or Status.UNKNOWN
  end
  explore_handlers = require('explore_rewards')
  return explore_handlers[item[Reward.TRIAL_KIND]](item)
end

local rejection = call.check_preconditions()
if rejection then return call.build_reply(rejection) end

local recorded_count, rejected_count = 0, 0
for index, item in ipairs(call.items) do
  local status, code, delay = add_reward(item)
  local is_miss = status == Status.EXPIRED or status == Status.IGNORED
  if is_miss and item[Reward.HAS_EVENT_ID] and rewards.has_event(item) then
    status = Status.DUPLICATE -- it counted in an earlier trial or round
  end
  if status == Status.RECORDED then
    recorded_count = recorded_count + 1
  elseif status == Status.EXPIRED or status == Status.LATE or status == Status.IGNORED then
    rejected_count = rejected_count + 1
  end
  call.statuses[index], call.codes[index] = status, code or -1
  call.numbers[index] = status == Status.RECORDED and delay or -1
end

if explore_handlers then require('explore_counts').save() end
if confirm_rewards then confirm_rewards.save() end
if recorded_count > 0 then
  redis.call('HSET', KEYS[RoundKeys.OUTBOX], 'last_reward', round.format_integer(round.now))
end
return call.commit_reply(recorded_count + rejected_count)
