-- The loop over a call's choices, in either phase. A slate is one item for each position.
local round = require('round')
local call = require('call')
local requests = require('requests')

local choices = {}
local retired = round.settings.retired

function choices.is_retired(code) return string.byte(retired, code % Constant.GENERATION + 1) == 1 end

-- `choose(item)` returns a Status, a code and, if the decision is recorded, its propensity.
-- Returns the number of events, and the stored entries of the repeated requests in order.
function choices.process_items(choose)
  local statuses, codes, propensities = call.statuses, call.codes, call.numbers
  local replays, event_count = {}, 0
  local request, replay, entry
  for index, item in ipairs(call.items) do
    if item[Choice.POSITION] == 0 then
      request, entry = item[Choice.REQUEST], ''
      replay = request and requests.load_entry(request)
      if replay and choices.is_retired(replay[Replay.CODE]) then replay = nil end
      if replay then replays[#replays + 1] = replay end
    end
    local status, code, propensity = Status.REPLAYED, 0, nil
    if not replay then status, code, propensity = choose(item) end
    if status == Status.STICKY and item[Choice.HAS_CONTEXT] and call.is_writable() then
      status = Status.REPEAT
    end
    if propensity and status ~= Status.STICKY then event_count = event_count + 1 end
    if propensity and request and call.is_writable() then
      entry = entry .. requests.pack_replay(status, code, propensity, item[Choice.LOCATOR])
      requests.store_entry(request, entry)
    end
    statuses[index], codes[index], propensities[index] = status, code or 0, propensity or 0
  end
  return event_count, replays
end

return choices
