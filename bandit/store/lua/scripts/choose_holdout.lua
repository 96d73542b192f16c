-- Enrols the units that the holdout measures, and counts their requests and decisions.
-- KEYS: RoundKeys of the holdout, then the items' keys.
-- ARGV: the holdout's settings, a Call of HoldoutChoice items, log rows. Returns a Reply.
local round = require('round')
local call = require('call')
local requests = require('requests')
local holdout_sums = require('holdout_sums')

local settings = round.settings

local function count_request(item)
  local location = item[HoldoutChoice.LOCATION]
  local unit = holdout_sums.load_unit(location)
  local is_new = not unit
  unit = unit or holdout_sums.enrol_unit(location, item[HoldoutChoice.GROUP])
  holdout_sums.add_events(location, unit, settings.coverage, 1, item[HoldoutChoice.SERVED_COUNT])
  -- A fallback is a decision too, because its rewards count.
  if settings.per_decision then holdout_sums.add_events(location, unit, settings.per_decision, 1, 0) end
  local is_decision = is_new or settings.per_decision
  return is_decision and item[HoldoutChoice.IS_LOGGED] and Status.SPLIT or Status.STICKY
end

local rejection = call.check_preconditions()
if rejection then return call.build_reply(rejection) end

local event_count, is_replay = 0, false
for index, item in ipairs(call.items) do
  local request, status = item[HoldoutChoice.REQUEST], Status.DEGRADED
  if item[HoldoutChoice.POSITION] == 0 then is_replay = request and requests.load_entry(request) end
  if is_replay then
    status = Status.REPLAYED
  elseif call.is_writable() then
    status = count_request(item)
    if request then requests.store_entry(request, requests.pack_replay(status, 0, 0, '')) end
  end
  if status == Status.SPLIT then event_count = event_count + 1 end
  call.statuses[index], call.codes[index], call.numbers[index] = status, -1, Constant.PROPENSITY_SCALE
end
holdout_sums.save()
return call.commit_reply(event_count)
