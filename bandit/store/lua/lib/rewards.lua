-- The checks that a Reward passes in either phase: its event id, its window and its lateness.
local round = require('round')
local call = require('call')
local events = require('events')
local trials = require('trials')

local settings, now = round.settings, round.now
local rewards = {}

function rewards.get_metric(item) return settings.metrics[item[Reward.METRIC_NUMBER]] end

-- Returns the Outcome of a binary reward.
function rewards.get_outcome(item)
  return item[Reward.VALUE] == 1 and Outcome.SUCCESS or Outcome.FAILURE
end

-- Returns when `item` occurred. A time just before `started` is a caller's clock error, and
-- counts as `started`. A decision id proves the order, so it allows a larger error.
function rewards.get_time(item, started)
  local occurred = math.min(item[Reward.OCCURRED_MS] or now, now)
  local skew = item[Reward.CODE] and Constant.MAX_CLOCK_SKEW_MS or Constant.ENROLMENT_SKEW_MS
  return occurred < started and occurred >= started - skew and started or occurred
end

function rewards.has_event(item)
  local key = item[Reward.EVENT_KEY]
  return key and events.contains(KEYS[key], item[Reward.EVENT_FIELD])
end

-- Returns whether the event of `item` is new.
function rewards.store_event(item)
  local key, field = KEYS[item[Reward.EVENT_KEY]], item[Reward.EVENT_FIELD]
  if item[Reward.EVENT_KEY] == item[Reward.BLOCK_KEY] then
    return events.store(key, field, settings.trial_ttl)
  end
  return events.store_shared(key, field)
end

-- Returns the lateness of a trial that began at `start`. A later increase does not apply to it.
local function get_lateness(start)
  local lateness = settings.lateness
  for _, increase in ipairs(settings.lateness_increases) do
    if start <= increase.at then lateness = math.min(lateness, increase.previous) end
  end
  return lateness
end

-- Returns the Status that rejects an event at `occurred` in the window from `start` to `finish`.
local function check_window(start, finish, occurred)
  if occurred < start or occurred > finish then return Status.EXPIRED end
  if now > finish and now > finish + get_lateness(start) then return Status.LATE end
  if not call.is_writable() then return Status.UNAVAILABLE end
end

-- Returns the Status that rejects `item`, or nil after storing its event id. `outcome` is what the
-- trial already has of a binary metric, and the window opens at `start`. `window` defaults to the
-- metric's.
function rewards.accept_event(item, outcome, start, occurred, window)
  local metric = rewards.get_metric(item)
  local has_event_id = item[Reward.HAS_EVENT_ID] and item[Reward.EVENT_KEY]
  if metric.binary and outcome >= rewards.get_outcome(item) then
    -- A repeat's event id is stored too, or its retry could count in a later phase.
    if has_event_id and call.is_writable() then rewards.store_event(item) end
    return Status.DUPLICATE
  end
  local rejection = check_window(start, start + (window or metric.window), occurred)
  if rejection then return has_event_id and rewards.has_event(item) and Status.DUPLICATE or rejection end
  if has_event_id and not rewards.store_event(item) then return Status.DUPLICATE end
end

-- Returns the trial of a decision that is rewarded by itself: as stored, or else from its id.
function rewards.load_decision(item)
  return trials.load(KEYS[item[Reward.BLOCK_KEY]], item[Reward.BLOCK_FIELD])
    or trials.parse_locator(item[Reward.LOCATOR])
end

function rewards.store_decision(item, trial)
  local key = KEYS[item[Reward.BLOCK_KEY]]
  trials.store(key, item[Reward.BLOCK_FIELD], trial)
  redis.call('PEXPIRE', key, settings.trial_ttl)
end

return rewards
